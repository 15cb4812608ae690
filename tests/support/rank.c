#include "tests/support/rank.h"

#include <execinfo.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/crew.h"
#include "tests/support/memory.h"

enum {
    MAX_PRINTED_COMPLAINTS = 3
};

struct rank self;
const struct gpu *gpu;

static struct rank_board *boards, *board;
static _Thread_local const char *step = "";

void set_step(const char *literal) {
    board->step = step = literal;
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(board->notes[board->n_notes++ % ARRAY_LENGTH(board->notes)], sizeof board->notes[0],
              format, arguments);
    va_end(arguments);
}

/* In one write, so that the reports of several ranks do not interleave. */
void complain(const char *format, ...) {
    if (board->n_complaints++ >= MAX_PRINTED_COMPLAINTS)
        return;
    static _Thread_local char text[16384];
    FILE *report = fmemopen(text, sizeof text - 1, "w");
    fprintf(report, "process %d: ", self.index);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(report, format, arguments);
    va_end(arguments);
    /* The first complaint shows the others too, before they move on. */
    for (int i = 0; board->n_complaints == 1 && i < self.n_processes; i++) {
        unsigned n_notes = boards[i].n_notes, n_kept = ARRAY_LENGTH(board->notes);
        for (unsigned k = n_notes - MIN(n_notes, 2); i != self.index && k < n_notes; k++)
            fprintf(report, "\n    meanwhile %s", boards[i].notes[k % n_kept]);
    }
    fclose(report);
    fprintf(stderr, "%s\n", text);
}

void give_up(const char *format, ...) {
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "process %d gives up at %s\n    %s\n    coll_last_error: %s\n", self.index,
            step, reason, coll_last_error());
    _exit(EXIT_FAILURE);
}

void gpu_failed(const char *call, const char *error) {
    give_up("%s: %s", call, error);
}

void check_range(int64_t actual, int64_t lowest, int64_t highest) {
    if (actual < lowest || actual > highest)
        give_up("it is %" PRId64 ", outside %" PRId64 " to %" PRId64, actual, lowest, highest);
}

void check_equal(int64_t actual, int64_t wanted) {
    if (actual != wanted)
        give_up("it is %" PRId64 " and not %" PRId64, actual, wanted);
}

void check_status(coll_status actual, coll_status wanted) {
    if (actual != wanted)
        give_up("it gives %s and not %s", coll_status_name(actual), coll_status_name(wanted));
}

void meet(void) {
    STEP("meeting the others");
    unsigned meeting = ++board->n_meetings;
    for (int i = 0; i < self.n_processes; i++)
        while (boards[i].n_meetings < meeting && !boards[i].is_dead)
            usleep(200);
}

void require_same_everywhere(uint64_t value) {
    board->shown = value;
    meet();
    for (int i = 0; i < self.n_processes; i++)
        require_equal(boards[i].shown, value);
    meet();
}

void die(void) {
    board->means_to_die = true;
    raise(SIGKILL);
    abort();
}

void rank_connect(void) {
    require_ok(coll_connect(self.colld->socket, &self.client));
    require((self.wire = wire_connect(self.colld->socket)) != NULL);
    self.wire->timeout_ms = 600000; /* the watchdog reports more */
}

static void disconnect_from_colld(void) {
    STEP("disconnecting");
    memory_forget_connections();
    wire_close(TAKE(self.wire));
    coll_disconnect(TAKE(self.client));
}

void repair_cluster(void) {
    meet();
    STEP("waiting for the cluster to form again");
    for (board->awaits_repair = self.index == 0; board->awaits_repair;)
        sleep_ms(1);
    meet();
    if (!wire_next(self.wire, 0) && self.wire->closed) {
        disconnect_from_colld();
        rank_connect();
    }
}

int64_t status_number(const char *path) {
    int64_t sum = 0;
    for (int i = 0; i < self.n_nodes; i++) {
        int64_t number = daemon_number(&self.nodes[i], path);
        if (number < 0)
            give_up("the status of %s has no %s", self.nodes[i].name, path);
        sum += number;
    }
    return sum;
}

void await_at_most(const char *path, int64_t limit, int timeout_ms) {
    int64_t deadline = now_ms() + timeout_ms, number;
    for (; (number = status_number(path)) > limit; sleep_ms(5))
        if (now_ms() > deadline)
            give_up("%s stays at %" PRId64 ", above %" PRId64, path, number, limit);
}

void *allocate(size_t size) {
    void *memory = calloc(1, MAX(size, 1));
    if (!memory)
        give_up("no memory for %zu bytes", size);
    return memory;
}

static void print_stack(int signal_number) {
    void *frames[32];
    backtrace_symbols_fd(frames, backtrace(frames, ARRAY_LENGTH(frames)), STDERR_FILENO);
    if (signal_number != SIGQUIT)
        raise(signal_number);
}

/* Replaces cmocka's handlers, which would jump into this process's copy of the test runner. */
static void print_stack_on_signals(void) {
    static const int signals[] = {SIGQUIT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGABRT};
    void *frame;
    backtrace(&frame, 1); /* loads the unwinder, which a handler must not do */
    struct sigaction action = {.sa_handler = print_stack, .sa_flags = SA_RESETHAND | SA_RESTART};
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++)
        sigaction(signals[i], &action, NULL);
}

static void run_job(int index, const struct job *job) {
    const struct placement *placement = job->placement;
    const char *places = job->places;
    self = (struct rank){.index = index,
                         .n_processes = (int)strlen(places),
                         .style = job->scenario->style,
                         .seed = job->seed,
                         .worker = {places[index]},
                         .on_gpu = placement->on_gpu && is_gpu_place(places[index]),
                         .all_on_gpus = placement->on_gpu,
                         .n_nodes = job->n_nodes,
                         .nodes = job->nodes,
                         .colld = &job->nodes[placement_node_of(placement, places[index])],
                         .first_colld = &job->nodes[placement_node_of(placement, places[0])]};
    for (const char *place = places; *place; place++) {
        self.all_on_gpus &= is_gpu_place(*place);
        self.across_places |= *place != places[0];
    }
    if (placement->on_gpu && !gpu) {
        STEP("opening the GPU");
        gpu = gpu_open();
    }
    rank_connect();
    meet();
    job->scenario->run();
    meet();
    disconnect_from_colld();
}

void rank_begin(int index, struct rank_board *all_boards) {
    boards = all_boards;
    board = &boards[index];
    print_stack_on_signals();
}

void rank_serve(int index, int socket, struct rank_board *all_boards) {
    rank_begin(index, all_boards);
    static struct job job;
    while (read(socket, &job, sizeof job) == sizeof job) {
        run_job(index, &job);
        if (write(socket, "", 1) != 1)
            break;
    }
    exit(EXIT_SUCCESS);
}
