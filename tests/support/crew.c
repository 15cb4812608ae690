#include "tests/support/crew.h"

#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/gpu.h"

static struct process {
    pid_t pid; /* 0 if there is none */
    int socket;
    bool has_one_queue;
    bool busy;
} processes[MAX_RANKS];

static struct rank_board *boards;
static bool all_exits_clean = true;

bool crew_finds_gpu(void) {
    pid_t pid = fork();
    if (pid == 0)
        _exit(gpu_exists() ? EXIT_SUCCESS : EXIT_FAILURE);
    int status;
    return waitpid(pid, &status, 0) == pid && status == 0;
}

static int64_t patience_ms(void) {
    const char *text = getenv("COLLD_TEST_PATIENCE_MS");
    return text ? strtol(text, NULL, 10) : 10000;
}

static void spawn(int index, bool has_one_queue) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        abort();
    pid_t pid = fork();
    assert(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        if (has_one_queue)
            setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", true);
        rank_serve(index, ends[1], boards);
    }
    close(ends[1]);
    processes[index] = (struct process){pid, ends[0], has_one_queue};
}

static int reap(struct process *process) {
    int status = 0;
    waitpid(process->pid, &status, 0);
    close(process->socket);
    *process = (struct process){0};
    return status;
}

static void ask_to_exit(const struct process *process) {
    if (process->pid)
        shutdown(process->socket, SHUT_WR);
}

static void await_exit(struct process *process) {
    if (!process->pid)
        return;
    struct pollfd closed = {.fd = process->socket, .events = POLLIN};
    if (poll(&closed, 1, (int)patience_ms()) != 1)
        kill(process->pid, SIGKILL);
    int status = reap(process);
    if (status != 0) {
        fprintf(stderr, "process %td ended with status %#x\n", process - processes, status);
        all_exits_clean = false;
    }
}

bool crew_dismiss(void) {
    for (int i = 0; i < MAX_RANKS; i++)
        ask_to_exit(&processes[i]);
    for (int i = 0; i < MAX_RANKS; i++)
        await_exit(&processes[i]);
    return all_exits_clean;
}

void crew_kill(void) {
    for (int i = 0; i < MAX_RANKS; i++)
        if (processes[i].busy)
            kill(processes[i].pid, SIGKILL);
    for (int i = 0; i < MAX_RANKS; i++)
        if (processes[i].busy)
            reap(&processes[i]);
}

static void hand_out(const struct job *job, int index) {
    struct process *process = &processes[index];
    bool has_one_queue = job->scenario->flags & ONE_HARDWARE_QUEUE;
    if (process->has_one_queue != has_one_queue) {
        ask_to_exit(process);
        await_exit(process);
    }
    if (!process->pid)
        spawn(index, has_one_queue);
    process->busy = true;
    send(process->socket, job, sizeof *job, MSG_NOSIGNAL);
}

/* False if the process has ended without meaning to. */
static bool collect(int index) {
    struct process *process = &processes[index];
    char answer;
    process->busy = false;
    if (read(process->socket, &answer, 1) == 1)
        return true;
    int status = reap(process);
    if (boards[index].means_to_die) {
        boards[index].is_dead = true;
        return true;
    }
    if (WIFSIGNALED(status))
        fprintf(stderr, "process %d was killed by signal %d\n", index, WTERMSIG(status));
    return false;
}

/* Ranks that wait for a long queue show no progress of their own. */
static bool has_completed_more(const struct cluster *cluster, int64_t *n_completed) {
    int64_t before = *n_completed;
    *n_completed = daemon_number(cluster->nodes[0], "operations.completed");
    return *n_completed > before;
}

static enum verdict watch(int n_processes, struct cluster *cluster) {
    int64_t deadline = now_ms() + patience_ms();
    int64_t n_completed = daemon_number(cluster->nodes[0], "operations.completed");
    for (unsigned last_progress = 0;;) {
        struct pollfd answers[MAX_RANKS];
        unsigned progress = 0, n_complaints = 0, n_busy = 0;
        for (int i = 0; i < n_processes; i++) {
            answers[i] = (struct pollfd){processes[i].busy ? processes[i].socket : -1, POLLIN};
            n_busy += processes[i].busy;
            progress += boards[i].n_notes + boards[i].n_meetings;
            n_complaints += boards[i].n_complaints;
        }
        if (n_busy == 0)
            return n_complaints > 0 ? VERDICT_WRONG : VERDICT_PASSED;
        bool is_late = now_ms() > deadline;
        if (progress != last_progress || (is_late && has_completed_more(cluster, &n_completed)))
            deadline = now_ms() + patience_ms();
        else if (is_late)
            return VERDICT_HUNG;
        last_progress = progress;

        poll(answers, n_processes, 100);
        for (int i = 0; i < n_processes; i++)
            if (answers[i].revents && !collect(i))
                return VERDICT_STOPPED;
        if (boards[0].awaits_repair) {
            if (!cluster_form(cluster))
                return VERDICT_STOPPED;
            boards[0].awaits_repair = false;
            deadline = now_ms() + patience_ms();
        }
    }
}

void rank_print_whereabouts(int index, const struct rank_board *board) {
    const unsigned n_kept = ARRAY_LENGTH(board->notes), n_notes = board->n_notes;
    fprintf(stderr, "  process %d, last at %s\n", index, board->step ? board->step : "its start");
    for (unsigned i = n_notes - MIN(n_notes, n_kept); i < n_notes; i++)
        fprintf(stderr, "    %s\n", board->notes[i % n_kept]);
}

static void print_whereabouts(int index, bool with_stack) {
    rank_print_whereabouts(index, &boards[index]);
    if (with_stack && processes[index].busy) {
        kill(processes[index].pid, SIGQUIT);
        sleep_ms(50);
    }
}

enum verdict crew_run(const struct job *job, struct cluster *cluster) {
    const size_t size = MAX_RANKS * sizeof *boards;
    if (!boards)
        boards = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert(boards != MAP_FAILED);
    memset(boards, 0, size);

    int n_processes = (int)strlen(job->scenario->workers);
    assert(n_processes <= MAX_RANKS);
    for (int i = 0; i < n_processes; i++)
        hand_out(job, i);
    enum verdict verdict = watch(n_processes, cluster);
    if (verdict == VERDICT_HUNG)
        fprintf(stderr, "no process makes progress\n");
    if (verdict == VERDICT_HUNG || verdict == VERDICT_STOPPED)
        for (int i = 0; i < n_processes; i++)
            print_whereabouts(i, verdict == VERDICT_HUNG);
    return verdict;
}
