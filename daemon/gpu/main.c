/* colld-gpu: runs one GPU's share of colld's plans. Nothing it queues ever waits for a client. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/combine/launch.h"
#include "daemon/gpu/device.h"
#include "daemon/log.h"
#include "ipc/shared.h"

/* Longer than a round of context switches among the clients of one GPU. */
#define SPIN_NS (3 * MILLISECOND)
#define SOCKET_PERIOD_NS (20 * MICROSECOND)
#define HEALTH_PERIOD_MS 10
#define TRIM_AFTER_MS 250
#define SECONDS_TO_EXIT 2

struct device device;

static struct channel channel;
static struct launcher *launcher;
static CUdeviceptr finished_word;
static uint32_t n_launched;
static volatile sig_atomic_t must_exit;

void device_fail(const struct error *error) {
    log_line(LOG_ERR, "%s", error->message);
    _exit(EXIT_FAILURE);
}

void device_require(CUresult result, const char *doing) {
    struct error error;
    if (!cuda_check(result, doing, &error))
        device_fail(&error);
}

bool device_is_idle(void) {
    CUresult state = cuda.cuStreamQuery(device.stream);
    if (state != CUDA_ERROR_NOT_READY)
        device_require(state, "run a batch");
    return state == CUDA_SUCCESS;
}

static void on_exit_signal(int signal) {
    if (!must_exit)
        alarm(SECONDS_TO_EXIT);
    must_exit = true;
}

/* Under MPS a process that ends with work in flight can take every other client with it. */
static _Noreturn void wind_down(void) {
    on_exit_signal(0);
    if (device.stream && !device_is_idle()) {
        atomic_store(&device.mailbox->quitting, true);
        exchange_abort_doomed(true);
        cuda.cuStreamSynchronize(device.stream);
    }
    _exit(EXIT_SUCCESS);
}

void device_pause(void) {
    if (must_exit)
        wind_down();
    exchange_abort_doomed(false);
    sched_yield();
}

void device_wait_until_idle(void) {
    while (!device_is_idle()) {
        exchange_check_health();
        device_pause();
    }
}

static CUdeviceptr pin(void *memory, size_t size) {
    CUdeviceptr address;
    device_require(cuda.cuMemHostRegister(memory, size, CU_MEMHOSTREGISTER_DEVICEMAP),
                   "pin shared memory");
    device_require(cuda.cuMemHostGetDevicePointer(&address, memory, 0), "map shared memory");
    return address;
}

/* Each card's uuid and model. */
static json_t *list_cards(struct error *error) {
    json_auto_t *cards = json_array();
    int n;

    if (!cuda_open(error) || !cuda_check(cuda.cuInit(0), "initialise CUDA", error) ||
        !cuda_check(cuda.cuDeviceGetCount(&n), "count the GPUs", error))
        return NULL;
    for (int ordinal = 0; ordinal < n; ordinal++) {
        struct uuid_text uuid;
        char model[256];
        CUdevice id;
        if (!cuda_check(cuda.cuDeviceGet(&id, ordinal), "find a GPU", error) ||
            !cuda_check(cuda.cuDeviceGetName(model, sizeof(model), id), "name a GPU", error) ||
            !cuda_device_uuid(id, &uuid, error))
            return NULL;
        json_array_append_new(cards, json_pack("{ss ss}", "uuid", uuid.text, "model", model));
    }
    return TAKE(cards);
}

static bool choose_card(const char *uuid, struct error *error) {
    json_auto_t *cards = list_cards(error);
    json_t *card;
    size_t i;

    json_array_foreach(cards, i, card)
        if (strcmp(uuid, json_member_string(card, "uuid")) == 0)
            return cuda_check(cuda.cuDeviceGet(&device.id, (int)i), "find the GPU", error);
    return cards && error_set(error, ERROR_NOT_FOUND, "%s is not visible to its worker", uuid);
}

/* An upgrade replaces this program under a colld that keeps running. */
static bool check_version(const char *version, struct error *error) {
    return strcmp(version, COLLD_VERSION) == 0 ||
           error_set(error, ERROR_UNAVAILABLE,
                     "colld-gpu is version %s and colld %s: restart colld", COLLD_VERSION, version);
}

static json_t *start(const json_t *params, const struct fd_list *fds, struct error *error) {
    void *bridge;
    CUcontext context;
    CUdeviceptr scratch;
    int generation;

    if (!check_version(json_member_string(params, "version"), error) ||
        !(device.mailbox = shared_map(fds->fds[0], sizeof(struct mailbox), error)) ||
        !(bridge = shared_map(fds->fds[1], BRIDGE_BYTES, error)) ||
        !choose_card(json_member_string(params, "uuid"), error))
        device_fail(error);
    device_require(cuda.cuDevicePrimaryCtxRetain(&context, device.id), "create a context");
    device_require(cuda.cuCtxSetCurrent(context), "use the context");
    device_require(cuda.cuStreamCreate(&device.stream, CU_STREAM_NON_BLOCKING), "create a stream");
    device_require(cuda.cuMemAlloc(&scratch, SCRATCH_BYTES), "allocate scratch memory");
    device_require(cuda.cuDeviceGetAttribute(
                       &generation, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device.id),
                   "identify the GPU");
    device_require((CUresult)launcher_new(device.stream, &launcher), "load the kernels");
    memory_prepare_pool();
    device.scratch = (char *)scratch;
    finished_word = pin(device.mailbox, (size_t)getpagesize()) + offsetof(struct mailbox, finished);
    return json_pack("{so so so sb so*}", "mailbox", json_uint((uintptr_t)device.mailbox), "bridge",
                     json_uint(pin(bridge, BRIDGE_BYTES)), "scratch", json_uint(scratch),
                     "reduces_float8", generation >= 9, "facts", device_facts());
}

static const struct {
    const char *name;
    device_method *run;
} device_methods[] = {
    {"start", start},
    {"memory.import", memory_import},
    {"memory.close", memory_close},
    {"memory.allocate", memory_allocate},
    {"memory.free", memory_free},
    {"merge", memory_merge},
    {"communicator.unique_id", exchange_unique_id},
    {"communicator.create", exchange_create},
};

static void answer(const struct line *line) {
    const char *name = json_member_string(line->json, "method");
    struct error error;
    size_t i = 0;

    while (strcmp(name, device_methods[i].name) != 0)
        i++;
    json_t *result =
        device_methods[i].run(json_object_get(line->json, "params"), &line->fds, &error);
    channel_queue(&channel,
                  result ? json_pack("{so}", "result", result)
                         : json_pack("{so}", "error", error_to_json(&error)),
                  NULL, 0);
    while (channel_flush(&channel) && channel_unsent(&channel))
        poll(&(struct pollfd){channel.fd, POLLOUT}, 1, -1);
}

static void combine(const struct steps *steps, enum phase phase) {
    if (steps->n_combines[phase])
        device_require(
            (CUresult)launcher_combine(launcher, steps->combines[phase], steps->n_combines[phase]),
            "launch a kernel");
}

/* The next batch, if it has been posted and no line comes before it. */
static const struct mailbox_batch *next_batch(void) {
    if (!device.mailbox || atomic_load(&device.mailbox->posted) == n_launched)
        return NULL;
    const struct mailbox_batch *batch = &device.mailbox->batches[n_launched % MAILBOX_BATCHES];
    return batch->after_line <= channel.lines_taken ? batch : NULL;
}

static bool do_next(void) {
    /* Looked for first: then any batch that was posted before the line is visible too. */
    bool has_line = channel_has_line(&channel);
    const struct mailbox_batch *batch = next_batch();
    struct line line;

    if (batch) {
        combine(&batch->steps, PHASE_FOLD);
        exchange_launch(batch->communicator, batch->steps.exchanges, batch->steps.n_exchanges);
        combine(&batch->steps, PHASE_FAN_OUT);
        atomic_store(&device.mailbox->launches, launcher_launches(launcher));
        device_require(cuda.cuStreamWriteValue32(device.stream, finished_word, ++n_launched, 0),
                       "signal a batch's end");
    } else if (has_line && channel_take(&channel, &line)) {
        answer(&line);
        line_clear(&line);
    }
    return batch || has_line;
}

static void sleep_until_needed(uint64_t idle_ns) {
    static bool trimmed;
    int timeout_ms = -1;

    if (device.mailbox) {
        atomic_store(&device.mailbox->worker_asleep, 1);
        exchange_abort_doomed(false);
        trimmed &= idle_ns >= TRIM_AFTER_MS * MILLISECOND;
        if (next_batch()) {
            timeout_ms = 0;
        } else if (!device_is_idle()) {
            exchange_check_health();
            timeout_ms = HEALTH_PERIOD_MS;
        } else if (idle_ns < TRIM_AFTER_MS * MILLISECOND) {
            timeout_ms = TRIM_AFTER_MS;
        } else if (!trimmed) {
            memory_trim_pool();
            trimmed = true;
        }
    }
    poll(&(struct pollfd){channel.fd, POLLIN}, 1, timeout_ms);
    if (device.mailbox)
        atomic_store(&device.mailbox->worker_asleep, 0);
}

static _Noreturn void serve(void) {
    uint64_t active_ns = 0, looked_ns = 0;

    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_exit_signal}, NULL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    channel_init(&channel, WORKER_SOCKET_FD);
    while (!must_exit && !channel.ended) {
        if (do_next()) {
            active_ns = now_ns();
            continue;
        }
        uint64_t now = now_ns();
        if (now - active_ns > SPIN_NS) {
            sleep_until_needed(now - active_ns);
        } else if (now - looked_ns < SOCKET_PERIOD_NS) {
            spin_relax(now - active_ns);
            continue;
        }
        looked_ns = now;
        channel_receive(&channel);
    }
    wind_down();
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--serve") == 0)
        serve();
    if (argc != 2 || strcmp(argv[1], "--list") != 0) {
        fputs("colld starts colld-gpu by itself. colld-gpu --list shows the GPUs that it sees.\n",
              stderr);
        return 2;
    }
    struct error error;
    json_auto_t *cards = list_cards(&error);
    if (!cards) {
        log_line(access("/dev/nvidiactl", F_OK) == 0 ? LOG_WARNING : LOG_INFO, "found no GPU: %s",
                 error.message);
        return EXIT_FAILURE;
    }
    json_dumpf(cards, stdout, 0);
    putchar('\n');
    return EXIT_SUCCESS;
}
