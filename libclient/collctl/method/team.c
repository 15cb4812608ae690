#include "team.h"

#include <err.h>
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/spin.h"

struct board {
    atomic_uint_least64_t arrivals;
    atomic_bool failed;
    struct team_plan plan;
    sem_t spare_ready, vacancy, finished;
    uint64_t round_at_vacancy;
    /* A rank can be one round ahead of another, never two. */
    double values[2][TEAM_MAX_RANKS];
};

/* Set in forked ranks only. */
static struct board *own_board;
static int own_rank;
static uint64_t own_round;

static void gather_on_board(struct team *team, double own, double *values) {
    uint64_t round = ++own_round;
    double *posted = own_board->values[round % 2];

    posted[team->rank] = own;
    atomic_fetch_add(&own_board->arrivals, 1);
    /* Never sleeps, so that all ranks leave together. */
    for (uint64_t start = now_ns(); atomic_load(&own_board->arrivals) < round * team->size;)
        spin_relax(now_ns() - start);
    memcpy(values, posted, team->size * sizeof(*values));
}

static void become_rank(struct board *board, int rank, pid_t parent, const sigset_t *mask) {
    own_board = board;
    own_rank = rank;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    /* Ctrl-C reaches the whole process group, and is the parent's to handle. */
    signal(SIGINT, SIG_IGN);
    sigprocmask(SIG_SETMASK, mask, NULL);
}

static int exit_status_of(int rank, int wait_status) {
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    if (WTERMSIG(wait_status) != SIGPIPE)
        warnx("rank %d died: %s", rank, strsignal(WTERMSIG(wait_status)));
    return EXIT_FAILURE;
}

static void announce_hold(void) {
    puts("{\"held\": true}");
    fflush(stdout);
}

/* Returns when all have succeeded or at the first failure, and clears the pids that it reaps. */
static int supervise(pid_t *pids, int size, bool holds_on_failure, const sigset_t *signals) {
    int status = EXIT_SUCCESS;

    for (int running = size; running > 0;) {
        int received = sigwaitinfo(signals, NULL);
        if (received > 0 && received != SIGCHLD) {
            warnx("stopped: %s", strsignal(received));
            return EXIT_FAILURE;
        }
        for (int rank = 0; rank < size; rank++) {
            int wait_status;
            if (!pids[rank] || waitpid(pids[rank], &wait_status, WNOHANG) <= 0)
                continue;
            pids[rank] = 0;
            running--;
            if (wait_status == 0)
                continue;
            status = exit_status_of(rank, wait_status);
            if (!holds_on_failure)
                return status;
            announce_hold();
        }
    }
    return status;
}

static void kill_ranks(const pid_t *pids, int size) {
    for (int rank = 0; rank < size; rank++)
        if (pids[rank] > 0)
            kill(pids[rank], SIGKILL);
    for (int rank = 0; rank < size; rank++)
        if (pids[rank] > 0)
            waitpid(pids[rank], NULL, 0);
}

static struct board *board_new(struct team_plan plan) {
    struct board *board = team_share(sizeof(*board));

    board->plan = plan;
    sem_init(&board->spare_ready, true, 0);
    sem_init(&board->vacancy, true, 0);
    sem_init(&board->finished, true, 0);
    return board;
}

static _Noreturn void end_rank(void) {
    sem_post(&own_board->finished);
    _exit(fflush(NULL) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

int team_run(struct team_plan plan, void (*rank_main)(struct team *team, void *context),
             void *context) {
    static const int watched[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP};
    struct board *board = board_new(plan);
    pid_t pids[TEAM_MAX_RANKS + 1] = {0}, parent = getpid();
    sigset_t signals, previous;
    int status = EXIT_SUCCESS, size = plan.size + plan.has_spare;

    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(watched); i++)
        sigaddset(&signals, watched[i]);
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would discard the ranks' exits */
    sigprocmask(SIG_BLOCK, &signals, &previous);
    fflush(NULL);

    for (int rank = 0; rank < size && status == EXIT_SUCCESS; rank++) {
        pids[rank] = fork();
        if (pids[rank] < 0) {
            warn("cannot start rank %d", rank);
            status = EXIT_FAILURE;
        } else if (pids[rank] == 0) {
            struct team team = {MIN(rank, plan.size - 1), plan.size, gather_on_board,
                                .is_spare = rank == plan.size};
            become_rank(board, team.rank, parent, &previous);
            rank_main(&team, context);
            end_rank();
        }
    }
    if (status == EXIT_SUCCESS)
        status = supervise(pids, size, plan.holds_on_failure, &signals);
    kill_ranks(pids, size);

    /* A signal is often sent twice, to the process and to its group. The second must not end the
     * caller before it has cleaned up. */
    while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &previous, NULL);
    return status;
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) < 0)
        continue;
}

void team_assemble(struct team *team) {
    if (team->is_spare) {
        sem_post(&own_board->spare_ready);
        await(&own_board->vacancy);
        own_round = own_board->round_at_vacancy;
        team->is_spare = false;
    } else if (own_board && own_board->plan.has_spare) {
        await(&own_board->spare_ready);
        sem_post(&own_board->spare_ready);
    }
}

void team_retire(void) {
    own_board->round_at_vacancy = own_round;
    sem_post(&own_board->vacancy);
    await(&own_board->finished);
    end_rank();
}

void *team_share(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        team_fail(EXIT_FAILURE, "cannot share %zu bytes: %s", bytes, strerror(errno));
    return memory;
}

void team_barrier(struct team *team) {
    team_max(team, 0);
}

double team_max(struct team *team, double own) {
    double values[TEAM_MAX_RANKS], max = own;
    team->all_gather(team, own, values);
    for (int rank = 0; rank < team->size; rank++)
        max = MAX(max, values[rank]);
    return max;
}

double team_sum(struct team *team, double own) {
    double values[TEAM_MAX_RANKS], sum = 0;
    team->all_gather(team, own, values);
    for (int rank = 0; rank < team->size; rank++)
        sum += values[rank];
    return sum;
}

void team_fail(int status, const char *format, ...) {
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    if (!own_board) {
        warnx("%s", message);
        _exit(status);
    }
    if (!atomic_exchange(&own_board->failed, true)) {
        warnx("rank %d: %s", own_rank, message);
        if (!own_board->plan.holds_on_failure)
            _exit(status);
        announce_hold();
    }
    for (;;) /* a later one's exit would have the first killed before it is heard */
        pause();
}

void *team_allocate(size_t count, size_t size) {
    void *memory = calloc(MAX(count, 1), MAX(size, 1));
    if (!memory)
        team_fail(EXIT_FAILURE, "out of memory");
    return memory;
}
