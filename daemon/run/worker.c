#include "daemon/run/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

#include "daemon/events.h"
#include "daemon/log.h"
#include "daemon/run/communicator.h"
#include "daemon/run/spawn.h"
#include "daemon/service/loop.h"
#include "ipc/ring.h"
#include "ipc/shared.h"
#include "ipc/spin.h"

/* A worker with work is hung if it shows no sign of life for a few seconds. While it does, or is
 * starting, it gets longer to finish something: NCCL can take tens of seconds to set up. */
#define WATCHDOG_NS SECOND
#define MOST_SILENT_LOOKS 10
#define MOST_FRUITLESS_LOOKS 120

/* One that keeps ending within this time is restarted only after a delay. */
#define SHORT_LIFE_NS (10 * SECOND)
#define MOST_SHORT_LIVES 5
#define LONGEST_RESTART_DELAY_S 60

struct worker_call {
    struct worker_call *prev, *next;
    worker_callback *callback;
    void *context;
};

struct worker workers[MAX_GPUS];
int n_workers;
struct workspace workspace;

static sd_event *event_loop;
static worker_watcher *state_watcher;
static int bridge_fd = -1;
static int lifeline[2] = {-1, -1};

static void worker_spawn(struct worker *worker);

static void set_state(struct worker *worker, enum worker_state state) {
    worker->state = state;
    if (state_watcher)
        state_watcher(worker);
}

static void set_timer(struct worker *worker, uint64_t delay_ns) {
    sd_event_source_set_time(worker->timer, (now_ns() + delay_ns) / MICROSECOND);
    sd_event_source_set_enabled(worker->timer, SD_EVENT_ONESHOT);
}

static void flush(struct worker *worker) {
    channel_flush(&worker->channel);
    sd_event_source_set_io_events(worker->io,
                                  EPOLLIN | (channel_unsent(&worker->channel) ? EPOLLOUT : 0));
}

static void wake(struct worker *worker) {
    if (sleeper_needs_wakeup(&worker->mailbox->worker_asleep)) {
        channel_queue_wakeup(&worker->channel);
        flush(worker);
    }
}

void worker_lost_error(const struct worker *worker, struct error *error) {
    error_set(error, ERROR_UNAVAILABLE, "the worker for GPU \"%s\" has stopped", worker->name);
}

static void answer_call(struct worker *worker, json_t *result, const struct error *error) {
    AUTO_FREE struct worker_call *call = worker->calls;
    DL_DELETE(worker->calls, call);
    call->callback(call->context, result, error);
}

/* The process is gone, or never ran. */
static void worker_clean_up(struct worker *worker) {
    struct error error;
    worker_lost_error(worker, &error);
    worker->io = sd_event_source_disable_unref(worker->io);
    worker->child = sd_event_source_disable_unref(worker->child);
    worker->pid = 0;
    channel_close(&worker->channel);
    set_state(worker, WORKER_DOWN);
    while (worker->calls)
        answer_call(worker, NULL, &error);
    if (worker->mailbox)
        munmap(TAKE(worker->mailbox), sizeof(struct mailbox));
}

static void worker_restart(struct worker *worker) {
    worker->short_lives =
        now_ns() - worker->spawned_ns < SHORT_LIFE_NS ? worker->short_lives + 1 : 0;
    bool was_ready = worker->state == WORKER_READY && worker->short_lives <= MOST_SHORT_LIVES;
    event_of_node("gpu_down", "the worker for GPU \"%s\" has stopped", worker->name);
    worker->restarts++;
    worker->failed_starts = was_ready ? 0 : worker->failed_starts + 1;
    worker_clean_up(worker);
    if (was_ready)
        worker_spawn(worker);
    else
        set_timer(worker, MIN(worker->failed_starts, LONGEST_RESTART_DELAY_S) * SECOND);
}

static int on_exit_of_worker(sd_event_source *source, const siginfo_t *info, void *context) {
    struct worker *worker = context;
    log_line(LOG_WARNING, "the worker for GPU \"%s\" %s %d", worker->name,
             info->si_code == CLD_EXITED ? "exited with status" : "was killed by signal",
             info->si_status);
    /* The source goes away here, before sd-event would reap the child. */
    waitpid(worker->pid, NULL, 0);
    worker_restart(worker);
    return 0;
}

static int on_socket(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct worker *worker = context;
    struct line line;

    flush(worker);
    channel_receive(&worker->channel);
    while (worker->calls && channel_take(&worker->channel, &line)) {
        json_t *result = json_object_get(line.json, "result");
        if (!result)
            error_from_json(&line.error, json_object_get(line.json, "error"));
        answer_call(worker, result, result ? NULL : &line.error);
        line_clear(&line);
    }
    /* Its kernels may still be running, so the loss counts only once it has exited. */
    if (worker->channel.ended)
        sd_event_source_set_enabled(worker->io, SD_EVENT_OFF);
    return 0;
}

static int on_timer(sd_event_source *source, uint64_t time, void *context) {
    struct worker *worker = context;
    if (worker->state == WORKER_DOWN) {
        worker_spawn(worker);
        return 0;
    }
    uint32_t finished = atomic_load(&worker->mailbox->finished);
    bool has_work = worker->calls || finished != worker->posted || worker->channel.ended;
    uint64_t progress = finished + worker->channel.lines_taken;
    uint64_t pulse = progress + atomic_load(&worker->mailbox->pulse);

    worker->fruitless_looks =
        has_work && progress == worker->progress_seen ? worker->fruitless_looks + 1 : 0;
    worker->silent_looks = has_work && worker->state == WORKER_READY && pulse == worker->pulse_seen
                               ? worker->silent_looks + 1
                               : 0;
    worker->progress_seen = progress;
    worker->pulse_seen = pulse;
    communicators_check(worker, worker->fruitless_looks == MOST_FRUITLESS_LOOKS / 2);
    loop_stay_idle();
    if (worker->silent_looks > MOST_SILENT_LOOKS ||
        worker->fruitless_looks > MOST_FRUITLESS_LOOKS) {
        log_line(LOG_WARNING, "the worker for GPU \"%s\" is hung", worker->name);
        kill(worker->pid, SIGKILL);
    }
    set_timer(worker, WATCHDOG_NS);
    return 0;
}

static void on_started(void *context, json_t *result, const struct error *error) {
    struct worker *worker = context;
    if (error) {
        if (worker->pid) {
            log_line(LOG_ERR, "GPU \"%s\": %s", worker->name, error->message);
            kill(worker->pid, SIGTERM);
        }
        return;
    }
    workspace.gpus[worker->gpu].bridge = (char *)json_member_uint(result, "bridge");
    workspace.gpus[worker->gpu].scratch = (char *)json_member_uint(result, "scratch");
    worker->mailbox_seen_at = json_member_uint(result, "mailbox");
    worker->reduces_float8 = json_is_true(json_object_get(result, "reduces_float8"));
    json_decref(worker->facts);
    worker->facts = json_incref(json_object_get(result, "facts"));
    event_of_node("gpu_ready", "GPU \"%s\" is ready", worker->name);
    log_line(LOG_INFO, "GPU \"%s\" (%s) is ready", worker->name, worker->model);
    set_state(worker, WORKER_READY);
}

static bool start_process(struct worker *worker, struct error *error) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_from_errno(error, "create a socket");
    channel_init(&worker->channel, sockets[0]);
    worker->pid =
        spawn_gpu_program("--serve", (int[]){sockets[1], lifeline[1]}, 2, WORKER_SOCKET_FD,
                          json_object_get(worker->settings, "environment"));
    close(sockets[1]);
    if (worker->pid < 0)
        return error_from_errno(error, "run colld-gpu");

    int status = sd_event_add_child(event_loop, &worker->child, worker->pid, WEXITED,
                                    on_exit_of_worker, worker);
    if (status >= 0)
        status = sd_event_add_io(event_loop, &worker->io, sockets[0], EPOLLIN, on_socket, worker);
    errno = -status;
    return status >= 0 || error_from_errno(error, "watch colld-gpu");
}

static void worker_spawn(struct worker *worker) {
    struct fd_list fds = {.n = 2, .fds = {-1, bridge_fd}};
    struct error error;

    worker->state = WORKER_STARTING;
    worker->posted = 0;
    worker->spawned_ns = now_ns();
    worker->silent_looks = worker->fruitless_looks = 0;
    worker->mailbox = shared_create("colld-mailbox", sizeof(struct mailbox), &fds.fds[0], &error);
    bool started = worker->mailbox && start_process(worker, &error) &&
                   worker_call(worker, "start",
                               json_pack("{ss ss}", "uuid", worker->uuid, "version", COLLD_VERSION),
                               &fds, on_started, worker, &error);
    if (worker->mailbox)
        close(fds.fds[0]);
    if (started) {
        set_timer(worker, WATCHDOG_NS);
        set_state(worker, WORKER_STARTING);
        return;
    }
    log_line(LOG_ERR, "GPU \"%s\": %s", worker->name, error.message);
    if (worker->pid > 0) {
        kill(worker->pid, SIGKILL);
        waitpid(worker->pid, NULL, 0);
    }
    worker_restart(worker);
}

bool workers_start(sd_event *event, json_t *settings, worker_watcher *watcher,
                   struct error *error) {
    event_loop = event;
    if (pipe2(lifeline, O_CLOEXEC) < 0)
        return error_from_errno(error, "create a pipe");
    workspace.bridge = shared_create("colld-bridge", BRIDGE_BYTES, &bridge_fd, error);
    if (!workspace.bridge)
        return false;

    for (; n_workers < (int)json_array_size(settings); n_workers++) {
        json_t *own = json_array_get(settings, (size_t)n_workers);
        struct worker *worker = &workers[n_workers];
        *worker = (struct worker){.gpu = n_workers,
                                  .name = json_member_string(own, "name"),
                                  .uuid = json_member_string(own, "uuid"),
                                  .model = json_member_string(own, "model"),
                                  .channel.fd = -1};
        if (sd_event_add_time(event, &worker->timer, CLOCK_MONOTONIC, UINT64_MAX, 0, on_timer,
                              worker) < 0)
            return error_no_memory(error);
        worker->settings = json_incref(own);
        worker_spawn(worker);
    }
    state_watcher = watcher;
    return true;
}

void workers_stop(void) {
    for (int gpu = 0; gpu < n_workers; gpu++)
        if (workers[gpu].pid)
            kill(workers[gpu].pid, SIGTERM);
    for (int gpu = 0; gpu < n_workers; gpu++) {
        struct worker *worker = &workers[gpu];
        if (worker->pid) {
            kill(worker->pid, SIGCONT);
            waitpid(worker->pid, NULL, 0); /* it sets itself a deadline */
        }
        worker_clean_up(worker);
        worker->timer = sd_event_source_disable_unref(worker->timer);
    }
}

json_t *workers_discover(void) {
    int output[2];
    if (pipe2(output, O_CLOEXEC) < 0)
        return json_array();
    pid_t pid = spawn_gpu_program("--list", &output[1], 1, STDOUT_FILENO, NULL);
    if (pid < 0)
        log_line(LOG_INFO, "serving host memory only: cannot run colld-gpu: %s", strerror(errno));
    close(output[1]);
    json_t *gpus = json_loadfd(output[0], 0, NULL);
    close(output[0]);
    if (pid > 0)
        waitpid(pid, NULL, 0);
    return gpus ? gpus : json_array();
}

int workers_lifeline(void) {
    return lifeline[0];
}

struct worker *worker_find(const char *name, gpu_set preferred, struct error *error) {
    gpu_set on_card = 0;
    for (int gpu = 0; gpu < n_workers; gpu++) {
        if (strcmp(name, workers[gpu].name) == 0)
            return &workers[gpu];
        if (strcasecmp(name, workers[gpu].uuid) == 0)
            on_card |= GPU_BIT(gpu);
    }
    if (on_card)
        return &workers[gpu_set_next(on_card & preferred ? on_card & preferred : on_card, 0)];
    error_set(error, ERROR_NOT_FOUND, "colld serves no \"gpu\" called \"%s\"%s", name,
              n_workers ? "" : ": it has host memory only");
    return NULL;
}

gpu_set workers_in_state(enum worker_state state) {
    gpu_set set = 0;
    for (int gpu = 0; gpu < n_workers; gpu++)
        if (workers[gpu].state == state)
            set |= GPU_BIT(gpu);
    return set;
}

bool worker_call(struct worker *worker, const char *method, json_t *params,
                 const struct fd_list *fds, worker_callback *callback, void *context,
                 struct error *error) {
    json_auto_t *message = json_pack("{ss so}", "method", method, "params", params);
    if (worker->state == WORKER_DOWN) {
        worker_lost_error(worker, error);
        return false;
    }
    AUTO_FREE struct worker_call *call = calloc(1, sizeof(*call));
    if (!call ||
        !channel_queue(&worker->channel, TAKE(message), fds ? fds->fds : NULL, fds ? fds->n : 0))
        return error_from_errno(error, "send to colld-gpu");
    *call = (struct worker_call){.callback = callback, .context = context};
    DL_APPEND(worker->calls, call);
    call = NULL;
    flush(worker);
    return true;
}

uint32_t worker_post(struct worker *worker, const struct steps *steps, enum phase left_out,
                     uint32_t communicator) {
    struct mailbox_batch *batch = &worker->mailbox->batches[worker->posted % MAILBOX_BATCHES];
    uintptr_t offset = (uintptr_t)&batch->steps - (uintptr_t)worker->mailbox;

    batch->after_line = worker->channel.lines_queued;
    batch->communicator = communicator;
    steps_export(steps, &batch->steps, worker->mailbox_seen_at + offset);
    if (left_out < N_PHASES)
        batch->steps.n_combines[left_out] = 0;
    atomic_store_explicit(&worker->mailbox->posted, ++worker->posted, memory_order_release);
    wake(worker);
    return worker->posted;
}

bool worker_has_finished(const struct worker *worker, uint32_t ticket) {
    return (int32_t)(atomic_load(&worker->mailbox->finished) - ticket) >= 0 &&
           !atomic_load(&worker->mailbox->quitting);
}

void worker_doom_communicator(struct worker *worker, uint32_t slot, uint64_t id) {
    if (worker->state != WORKER_DOWN) {
        atomic_store(&worker->mailbox->doomed[slot], id);
        wake(worker);
    }
}

json_t *workers_to_json(void) {
    static const char *const states[] = {"down", "starting", "ready"};
    json_t *list = json_array();
    for (const struct worker *worker = workers; worker < workers + n_workers; worker++) {
        uint64_t launches = worker->mailbox ? atomic_load(&worker->mailbox->launches) : 0;
        json_array_append_new(list, json_pack("{ss ss ss si ss so so}", "name", worker->name,
                                              "uuid", worker->uuid, "model", worker->model, "pid",
                                              worker->pid, "state", states[worker->state],
                                              "restarts", json_uint(worker->restarts), "launches",
                                              json_uint(launches)));
    }
    return list;
}
