/* colld: start-up, following the workers' comings and goings, and winding down. */
#include <argp.h>
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/groups/epoch.h"
#include "daemon/groups/world.h"
#include "daemon/log.h"
#include "daemon/run/chore.h"
#include "daemon/run/scheduler.h"
#include "daemon/service/commands.h"
#include "daemon/service/config.h"
#include "daemon/service/listener.h"
#include "daemon/service/loop.h"
#include "ipc/address.h"
#include "ipc/spin.h"

#define WIND_DOWN_NS (5 * SECOND)

struct options {
    const char *socket, *node, *config;
    bool check;
};

enum {
    OPTION_CHECK = 0x100
};

const char *argp_program_version = "colld " COLLD_VERSION;

static bool stop_requested;
static unsigned n_warming;

static bool is_utf8(const char *text) {
    json_auto_t *json = json_string(text);
    return json;
}

static error_t parse_option(int key, char *argument, struct argp_state *state) {
    struct options *options = state->input;
    switch (key) {
    case 's':
        options->socket = argument;
        return 0;
    case 'n':
        if (!name_is_valid(argument) || !is_utf8(argument))
            argp_error(state, "--node takes 1 to %d bytes of UTF-8 without control characters",
                       MAX_NAME_BYTES);
        options->node = argument;
        return 0;
    case 'c':
        options->config = argument;
        return 0;
    case OPTION_CHECK:
        options->check = true;
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp parser = {
    (const struct argp_option[]){
        {"socket", 's', "PATH", 0, "Listen here instead of on the default socket"},
        {"node", 'n', "NAME", 0, "The node's name, by default the host name"},
        {"config", 'c', "FILE", 0, "Read this JSON configuration file"},
        {"check", OPTION_CHECK, NULL, 0, "Only check the configuration, and exit"},
        {0}},
    parse_option, NULL,
    "Run collectives on GPU and host memory for the programs of this node.\v"
    "Without --config, --check and the daemon on " SYSTEM_SOCKET " read " SYSTEM_CONFIG "."};

static void on_warm(void *context, const struct error *error) {
    n_warming--;
    if (error && !stop_requested)
        log_line(LOG_WARNING, "a communicator could not be warmed: %s", error->message);
}

static void warm(gpu_set gpus) {
    n_warming++;
    communicator_warm(gpus, on_warm, NULL);
}

static void warm_communicators(void) {
    gpu_set ready = workers_in_state(WORKER_READY);
    if (workers_in_state(WORKER_STARTING) || stop_requested)
        return;
    warm(ready);
    for (const struct group *group = groups; group; group = group->hh.next)
        if (!(group->gpus & ~ready))
            warm(group->gpus);
}

static void on_worker_changed(struct worker *worker) {
    if (worker->state == WORKER_DOWN) {
        scheduler_lose_worker(worker);
        communicators_drop_with(worker);
    }
    buffers_follow_worker(worker);
    /* One that was running is restarted at once, and the set without it would be wasted. */
    if (worker->state == WORKER_READY || (worker->state == WORKER_DOWN && worker->failed_starts))
        warm_communicators();
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *context) {
    stop_requested = true;
    return 0;
}

static bool is_started(void) {
    return stop_requested || (!workers_in_state(WORKER_STARTING) && !n_warming);
}

static bool is_stop_requested(void) {
    return stop_requested;
}

static bool is_idle(void) {
    return !scheduler_is_busy();
}

static void prepare_process(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);

    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    json_set_alloc_funcs(reserve_try_malloc, reserve_free);
    prctl(PR_SET_TIMERSLACK, MICROSECOND); /* short sleeps are how GPUs are watched */
}

/* The system's file is not meant for the private daemons of users and tests. */
static const char *choose_config(const struct options *options) {
    bool is_system = !options->socket && strcmp(listener_path(), SYSTEM_SOCKET) == 0;

    if (options->config || !(is_system || options->check))
        return options->config;
    return access(SYSTEM_CONFIG, F_OK) < 0 && errno == ENOENT ? NULL : SYSTEM_CONFIG;
}

static bool configure(const struct options *options, struct error *error) {
    static struct utsname system;

    if (!listener_prepare(error) || !config_load(choose_config(options), error))
        return false;
    uname(&system);
    config.node = options->node ? options->node : config.node ? config.node : system.nodename;
    return true;
}

static int check(sd_event *event, const struct options *options) {
    struct error error;
    bool is_valid = configure(options, &error);

    if (is_valid) {
        epochs_use_event_loop(event);
        cluster_start(event, config.node);
        is_valid = config_check(&error);
    }
    if (!is_valid)
        log_line(LOG_ERR, "%s", error.message);
    else if (config.path)
        log_line(LOG_INFO, "%s is valid", config.path);
    else
        log_line(LOG_INFO, "there is no " SYSTEM_CONFIG ", so the defaults apply");
    return is_valid ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool start(sd_event *event, const struct options *options, struct error *error) {
    if (!configure(options, error) ||
        !listener_open(event, options->socket ? options->socket : config.socket,
                       config.socket_group, error))
        return false;
    if (sd_event_set_watchdog(event, true) < 0 ||
        sd_event_add_signal(event, NULL, SIGTERM, on_signal, NULL) < 0 ||
        sd_event_add_signal(event, NULL, SIGINT, on_signal, NULL) < 0 ||
        !(host_pool = pool_new(config.host_threads)))
        return error_from_errno(error, "start");
    node_note_start();
    epochs_use_event_loop(event);
    buffers_limit_storage(config.storage_bytes);

    json_auto_t *settings = config_workers(error);
    if (!settings || !workers_start(event, settings, on_worker_changed, error))
        return false;
    cluster_start(event, config.node);
    world_renew();
    return world_of(geteuid(), error) && config_declare_groups(error);
}

/* Operations that are running finish; those that still wait for other ranks fail. */
static void stop(sd_event *event) {
    struct error cause;
    error_set(&cause, ERROR_UNAVAILABLE, "colld is shutting down");

    stop_requested = true;
    sd_notify(0, "STOPPING=1");
    listener_close();
    connections_stop_reading();
    loop_run(event, is_idle, now_ns() + WIND_DOWN_NS);
    cluster_leave(&cause);
    while (groups)
        group_destroy(groups, &cause);
    workers_stop();
    loop_run(event, is_idle, UINT64_MAX);
    connections_attend();
    connections_close_all();
    connections_attend();
    members_poll();
    loop_run(event, is_idle, UINT64_MAX);
    pool_free(host_pool);
}

int main(int argc, char **argv) {
    struct options options = {0};
    struct error error;
    sd_event *event;

    argp_err_exit_status = 2;
    argp_parse(&parser, argc, argv, 0, NULL, &options);
    prepare_process();
    if (sd_event_new(&event) < 0) {
        log_line(LOG_ERR, "cannot create the event loop");
        return EXIT_FAILURE;
    }
    if (options.check)
        return check(event, &options);

    bool started = start(event, &options, &error);
    if (started) {
        loop_run(event, is_started, UINT64_MAX);
        listener_accept();
        log_line(LOG_INFO, "node \"%s\" is ready on %s, with %d GPU worker%s", config.node,
                 listener_path(), n_workers, n_workers == 1 ? "" : "s");
        sd_notify(0, "READY=1");
        loop_run(event, is_stop_requested, UINT64_MAX);
    } else {
        log_line(LOG_ERR, "%s", error.message);
    }
    stop(event);
    sd_event_unref(event);
    return started ? EXIT_SUCCESS : EXIT_FAILURE;
}
