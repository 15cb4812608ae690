/* colld-link: joins the daemons of an MPI job's nodes, until one of them goes. */
#include <argp.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/link/batch.h"
#include "daemon/link/control.h"
#include "daemon/link/link.h"
#include "daemon/log.h"
#include "ipc/spin.h"

#define SPIN_NS (3 * MILLISECOND)
/* Bridges the gap between two operations that follow each other. */
#define LANE_SPIN_NS MILLISECOND
#define FAREWELL_NS (200 * MILLISECOND)

const char *argp_program_version = "colld-link " COLLD_VERSION;

struct link this_link;

static error_t parse_option(int key, char *argument, struct argp_state *state) {
    if (key != 's')
        return ARGP_ERR_UNKNOWN;
    *(char **)state->input = argument;
    return 0;
}

static const struct argp parser = {
    (const struct argp_option[]){
        {"socket", 's', "PATH", 0, "colld's socket, if not $COLLD_SOCKET or the default"}, {0}},
    parse_option, NULL,
    "Join the colld daemons that run on several nodes into a cluster.\v"
    "Start one link on each node, or several, which then share its data:\n\n"
    "  mpirun -H a,b,c --bind-to none colld-link\n"
    "  mpirun -H a:4,b:4,c:4 --bind-to none colld-link\n\n"
    "The job runs until a daemon or a link is lost. The daemons outlive it, and running it again "
    "joins them again."};

/* mpirun ends the job when a process fails. */
void link_fail(const char *format, ...) {
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    log_line(LOG_ERR, "%s", text);
    _exit(EXIT_FAILURE);
}

/* MPI has nothing to sleep on, so what other nodes send waits for the timeout. */
static void sleep_on_daemon(uint64_t timeout_ns) {
    struct timespec timeout = timespec_from_ns(timeout_ns);
    short events = channel_unsent(&this_link.daemon) ? POLLIN | POLLOUT : POLLIN;

    atomic_store(&this_link.board->link_asleep, 1);
    if (!lane_has_next())
        ppoll(&(struct pollfd){this_link.daemon.fd, events}, 1, &timeout, NULL);
    atomic_store(&this_link.board->link_asleep, 0);
}

/* It takes the whole time, because a message that has left is not yet read, and the end of this
 * process is the end of its readers. */
static void take_leave(const char *reason) {
    struct timespec pause = timespec_from_ns(MILLISECOND);

    control_announce_loss(reason);
    for (uint64_t start = now_ns(); now_ns() - start < FAREWELL_NS; nanosleep(&pause, NULL))
        control_poll();
}

static _Noreturn void serve_daemon(void) {
    uint64_t active_ns = now_ns();

    control_start();
    while (!this_link.daemon.ended) {
        bool has_moved = control_poll();
        has_moved |= batches_poll();
        bool is_busy = batches_are_running() || control_is_busy();
        uint64_t now = now_ns();

        if (!lanes_are_alive(now)) {
            take_leave("one of its links has fallen silent");
            link_fail("a link of node \"%s\" has fallen silent", this_link.name);
        }
        if (has_moved)
            active_ns = now;
        if (is_busy || now - active_ns <= SPIN_NS)
            spin_relax(now - active_ns);
        else
            sleep_on_daemon(poll_interval_ns(now - active_ns));
    }
    take_leave("its daemon has gone");
    link_fail("the daemon of node \"%s\" has gone or has given up on the cluster", this_link.name);
}

/* A send that has finished may still lie in MPI's queues, which move only during its calls. */
static void push_queued_sends(void) {
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

static _Noreturn void serve_lane(void) {
    for (uint64_t active_ns = now_ns(), now = active_ns; lane_keep_alive(now);) {
        bool has_moved = batches_poll();

        now = now_ns();
        if (has_moved)
            active_ns = now;
        if (batches_are_running()) {
            spin_relax(now - active_ns);
            continue;
        }
        push_queued_sends();
        if (now - active_ns <= LANE_SPIN_NS)
            spin_relax(now - active_ns);
        else
            lane_sleep((now - active_ns) / 4);
    }
    /* mpirun reports the first process that fails, which should be the one that knows why. */
    sleep(1);
    link_fail("the first link of node \"%s\" has gone", this_link.name);
}

int main(int argc, char **argv) {
    char *socket = NULL;

    argp_err_exit_status = 2;
    argp_parse(&parser, argc, argv, 0, NULL, &socket);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    MPI_Init(NULL, NULL);

    link_attach(socket);
    if (this_link.lane == 0)
        serve_daemon();
    if (this_link.lane < this_link.n_lanes)
        serve_lane();
    for (;;) /* some node has no counterpart to this link */
        pause();
}
