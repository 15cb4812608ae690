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
    "Start one link on each node:\n\n"
    "  mpirun -H a,b,c --bind-to none colld-link\n\n"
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
    if (!batches_are_posted())
        ppoll(&(struct pollfd){this_link.daemon.fd, events}, 1, &timeout, NULL);
    atomic_store(&this_link.board->link_asleep, 0);
}

static void serve(void) {
    uint64_t active_ns = now_ns();

    while (!this_link.daemon.ended) {
        bool has_moved = control_poll();
        has_moved |= batches_poll();
        bool is_busy = batches_are_running() || control_is_busy();
        uint64_t now = now_ns();

        if (has_moved)
            active_ns = now;
        if (is_busy || now - active_ns <= SPIN_NS)
            spin_relax(now - active_ns);
        else
            sleep_on_daemon(poll_interval_ns(now - active_ns));
    }
}

/* It takes the whole time, because a message that has left is not yet read, and the end of this
 * process is the end of its readers. */
static void take_leave(void) {
    struct timespec pause = timespec_from_ns(MILLISECOND);

    control_announce_loss();
    for (uint64_t start = now_ns(); now_ns() - start < FAREWELL_NS; nanosleep(&pause, NULL))
        control_poll();
}

int main(int argc, char **argv) {
    char *socket = NULL;

    argp_err_exit_status = 2;
    argp_parse(&parser, argc, argv, 0, NULL, &socket);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    MPI_Init(NULL, NULL);

    link_attach(socket);
    control_start();
    serve();
    take_leave();
    link_fail("the daemon of node \"%s\" has gone or has given up on the cluster", this_link.name);
}
