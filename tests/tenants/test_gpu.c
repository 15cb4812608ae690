/* Users who share a GPU. The test's one process owns all the memory, and hands it to colld on
 * connections of different users. */
#include <string.h>
#include <unistd.h>

#include "protocol/base64.h"
#include "tests/support/gpu.h"
#include "tests/tenants/tenants.h"

#define ONE_WORKER "{\"host_threads\": 2, \"gpus\": [{\"name\": \"a\", \"device\": 0}]}"
#define WORKER(name)                                                                \
    "{'name': '" name "', 'device': 0, 'environment': {'NCCL_HOSTID': '" name "', " \
    "'NCCL_SOCKET_IFNAME': 'lo'}}"
#define TWO_WORKERS text("{'host_threads': 2, 'gpus': [" WORKER("a") ", " WORKER("b") "]}")

static const struct gpu *gpu;

void gpu_failed(const char *call, const char *error) {
    fail_msg("%s: %s", call, error);
    abort();
}

static void release_device_memory(void *memory) {
    gpu->free(MEMORY_DEVICE, memory, WORKSPACE_BYTES);
}

static void release_pinned_memory(void *memory) {
    gpu->free(MEMORY_PINNED, memory, WORKSPACE_BYTES);
}

static void *workspace_new(enum memory_kind kind) {
    return defer(kind == MEMORY_PINNED ? release_pinned_memory : release_device_memory,
                 gpu->allocate(kind, WORKSPACE_BYTES));
}

static void copy_workspace(void *to, const void *from) {
    gpu->copy(gpu->streams[0], to, from, WORKSPACE_BYTES);
    gpu->synchronize(gpu->streams[0]);
}

/* flip is applied to the last byte, which is padding to the driver. */
static char *handle_of(void *memory, uint8_t flip) {
    uint8_t bytes[IPC_HANDLE_SIZE];
    char *handle = defer(free, malloc(BASE64_TEXT_SIZE(IPC_HANDLE_SIZE)));
    gpu->export_handle(memory, bytes);
    bytes[IPC_HANDLE_SIZE - 1] ^= flip;
    base64_encode(bytes, sizeof(bytes), handle);
    return handle;
}

static json_t *register_handle(struct wire *wire, const char *worker, const char *handle,
                               uint64_t size) {
    return call(wire, "buffer.register",
                "{'memory': 'cuda_ipc', 'gpu': '%s', 'handle': '%s', 'size': %" PRIu64 "}", worker,
                handle, size);
}

static int64_t buffer_of(const json_t *reply) {
    assert_ok(reply);
    return integer_at(reply, "result.buffer");
}

static void assert_refused(const json_t *reply) {
    if (strcmp(reply_kind(reply), "invalid") != 0)
        assert_kind(reply, "denied");
}

static json_t *copy_bytes(struct wire *wire, int64_t from, uint64_t offset, int64_t to) {
    return call(wire, "all_gather",
                "{'group': 'g', 'send': {'buffer': %" PRId64 ", 'offset': %" PRIu64 "},"
                " 'recv': {'buffer': %" PRId64 "}, 'count': 16, 'dtype': 'int8'}",
                from, offset, to);
}

static void a_handle_that_another_user_has_registered_is_denied_in_any_spelling(void **state) {
    require_root();
    restart_with(TWO_WORKERS);
    void *memory = workspace_new(MEMORY_DEVICE);
    const char *handle = handle_of(memory, 0);
    struct member *owner = join_as(&alice, "g", 1, 0, "");
    int64_t buffer = buffer_of(register_handle(owner->wire, "a", handle, WORKSPACE_BYTES));
    struct wire *other = connection_as(&bob);

    assert_kind(register_handle(other, "a", handle, WORKSPACE_BYTES), "denied");
    assert_kind(register_handle(other, "a", handle, 1), "denied");
    assert_kind(register_handle(other, "b", handle, 1), "denied");
    char *respelt = text("%s", handle);
    strchr(respelt, '=')[-1]++; /* the last digit has four bits to spare */
    assert_kind(register_handle(other, "a", respelt, 1), "denied");
    assert_refused(register_handle(other, "a", handle_of(memory, 1), 1));

    /* The refusals have closed nothing of the owner's, who may also register it again. */
    assert_ok(copy_bytes(owner->wire, buffer, 0, owner->buffer->id));
    assert_ok(register_handle(connection_as(&alice), "a", handle, WORKSPACE_BYTES));
    assert_int_equal(daemon_number(colld, "gpus.0.restarts"), 0);
}

static void assert_keeps_secret(const char *output, const char *handle) {
    if (strstr(output, text("%.24s", handle)))
        fail_msg("the handle shows in: %s", output);
}

static void a_handle_is_never_logged_or_listed(void **state) {
    struct program *log = restart_logging(ONE_WORKER);
    const char *handle = handle_of(workspace_new(MEMORY_DEVICE), 0);
    struct member *member = join(1, 0);
    struct wire *wire = member->wire;
    int64_t buffer = buffer_of(register_handle(wire, "a", handle, WORKSPACE_BYTES));
    json_t *replies = keep(json_array());

    json_array_append(replies, register_handle(wire, "a", handle, 64 * MiB));
    json_array_append(replies, register_handle(wire, "absent", handle, 1));
    json_array_append(replies, register_handle(wire, "a", text("%.80s", handle), 1));
    json_array_append(replies, copy_bytes(wire, buffer, WORKSPACE_BYTES, member->buffer->id));
    json_array_append(replies, call(wire, "status", "{}"));
    json_array_append(replies, call(wire, "node.list", "{}"));
    json_array_append(replies, call(wire, "group.list", "{}"));
    json_array_append(replies, group_info(wire));
    assert_int_equal(json_array_size(replies), 8);
    assert_keeps_secret(defer(free, json_dumps(replies, 0)), handle);
    assert_contains(output_of(log), "is broken");
    assert_keeps_secret(output_of(log), handle);
}

static void release_pieces(void *memory) {
    gpu->free(MEMORY_VMM, memory, VMM_PIECE_SIZE);
}

static void a_size_beyond_the_real_allocation_is_refused(void **state) {
    restart_with(ONE_WORKER);
    const char *handle = handle_of(workspace_new(MEMORY_DEVICE), 0);
    struct member *member = join(1, 0);
    struct wire *wire = member->wire;

    assert_kind(register_handle(wire, "a", handle, WORKSPACE_BYTES + 1), "invalid");
    assert_kind(register_handle(wire, "a", handle, MiB * MiB), "invalid");
    int fd = gpu->export_piece(defer(release_pieces, gpu->allocate(MEMORY_VMM, VMM_PIECE_SIZE)));
    json_t *params = parse("{'memory': 'cuda_vmm', 'gpu': 'a', 'sizes': [%d]}", 2 * VMM_PIECE_SIZE);
    int64_t id = wire_send_json(wire, "buffer.register", json_incref(params), &fd, 1);
    close(fd);
    assert_kind(keep(wire_reply(wire, id)), "invalid");

    int64_t buffer = buffer_of(register_handle(wire, "a", handle, WORKSPACE_BYTES));
    assert_ok(copy_bytes(wire, buffer, WORKSPACE_BYTES - 16, member->buffer->id));
    assert_kind(copy_bytes(wire, buffer, WORKSPACE_BYTES - 15, member->buffer->id), "invalid");
    assert_int_equal(daemon_number(colld, "gpus.0.restarts"), 0);
}

/* Two ranks on one worker, one on another and one on the host use every kind of staging. */
static void reused_staging_shows_no_earlier_user_s_bytes(void **state) {
    const struct account *users[] = {&alice, &bob};
    const char *workers[] = {"a", "a", "b"};

    require_root();
    restart_with(TWO_WORKERS);
    void *image = workspace_new(MEMORY_PINNED);
    for (int i = 0; i < 2; i++) {
        struct wire *wire = connection_as(users[i]);
        struct buffer *on_host = buffer_new(wire, WORKSPACE_BYTES);
        int64_t buffers[4] = {[3] = on_host->id};
        void *on_gpu[3];

        memset(image, i == 0 ? 0x3a : 0, WORKSPACE_BYTES);
        memcpy(on_host->memory, image, WORKSPACE_BYTES);
        for (int rank = 0; rank < 3; rank++) {
            copy_workspace(on_gpu[rank] = workspace_new(MEMORY_DEVICE), image);
            buffers[rank] = buffer_of(
                register_handle(wire, workers[rank], handle_of(on_gpu[rank], 0), WORKSPACE_BYTES));
        }
        use_staging(wire, buffers, 4, (256 << 10) - i);
        for (int rank = 0; rank < 3 && i == 1; rank++) {
            copy_workspace(image, on_gpu[rank]);
            assert_all_zero(image, WORKSPACE_BYTES);
        }
        if (i == 1)
            assert_all_zero(on_host->memory, WORKSPACE_BYTES);
        hang_up(wire);
    }
    assert_true(daemon_number(colld, "batches.nccl") > 0);
}

static void a_client_in_other_namespaces_sends_small_payloads(void **state) {
    restart_with(ONE_WORKER);
    assert_true(sum_with_guest("gpu", "tiny", 256));
}

/* Whether an IPC handle opens across namespaces is up to the driver. */
static void and_large_ones_or_is_told_what_is_missing(void **state) {
    restart_with(ONE_WORKER);
    sum_with_guest("gpu", "tiny", 1 << 22);
    assert_int_equal(daemon_number(colld, "gpus.0.restarts"), 0);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_handle_that_another_user_has_registered_is_denied_in_any_spelling),
        CASE(a_handle_is_never_logged_or_listed),
        CASE(a_size_beyond_the_real_allocation_is_refused),
        CASE(reused_staging_shows_no_earlier_user_s_bytes),
        CASE(a_client_in_other_namespaces_sends_small_payloads),
        CASE(and_large_ones_or_is_told_what_is_missing),
    };
    if (!gpu_exists())
        return EXIT_SKIPPED;
    gpu = gpu_open();
    return cmocka_run_group_tests_name("tenants_gpu", cases, NULL, NULL);
}
