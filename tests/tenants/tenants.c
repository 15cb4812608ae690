#include "tests/tenants/tenants.h"

#include <string.h>
#include <unistd.h>

const struct account alice = {61001, 61001, TEAM}, bob = {61002, TEAM, TEAM},
                     carol = {61003, 61003, 61003};

const char *config_with(const char *keys) {
    return text("{'host_threads': 2, 'gpus': [], %s}", keys);
}

json_t *register_memfd(struct wire *wire, size_t size) {
    int fd = sealed_memfd(size, NULL);
    json_t *params = json_incref(parse("{'memory': 'host', 'size': %zu}", size));
    int64_t id = wire_send_json(wire, "buffer.register", params, &fd, 1);
    close(fd);
    return keep(wire_reply(wire, id));
}

static const char *place(const char *role, int64_t buffer, int offset) {
    return text("'%s': {'buffer': %" PRId64 ", 'offset': %d}", role, buffer, offset);
}

void use_staging(struct wire *wire, const int64_t *buffers, int n_buffers, int count) {
    const char *dense = text("'count': %d, 'dtype': 'uint8'", count);
    const char *sparse = text("'count': 2, 'height': 9, 'width': %d, 'dtype': 'float32',"
                              " 'capacity': 9, %s",
                              count / 16, place("send_rows", buffer_new(wire, 16)->id, 0));
    const struct {
        const char *method, *params;
        bool sends, receives;
    } steps[] = {{"all_reduce", text("%s, 'op': 'max'", dense), true, true},
                 {"reduce_scatter", text("%s, 'op': 'max'", dense), true, true},
                 {"all_gather", dense, true, true},
                 {"all_to_all", dense, true, true},
                 {"sparse_all_gather", sparse, true, true},
                 {"sparse_all_reduce", sparse, true, true},
                 {"value.publish", text("%s, 'name': 'bytes'", dense), true, false},
                 {"value.publish", "'count': 3, 'dtype': 'int64', 'name': 'words'", true, false},
                 /* After an odd count there is padding. */
                 {"value.fetch",
                  text("'values': [{'rank': 0, 'name': 'bytes'}, {'rank': 1, 'name': 'words'}],"
                       " 'capacity': %d",
                       WORKSPACE_BYTES / 2),
                  false, true}};

    for (int rank = 0; rank < n_buffers; rank++)
        assert_ok(
            call(wire, "group.join", "{'group': 'g', 'size': %d, 'rank': %d}", n_buffers, rank));
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        int64_t first_id = wire->last_id + 1;
        for (int rank = 0; rank < n_buffers; rank++) {
            const char *params = steps[i].params;
            if (steps[i].sends)
                params = text("%s, %s", params, place("send", buffers[rank], 0));
            if (steps[i].receives)
                params = text("%s, %s", params, place("recv", buffers[rank], WORKSPACE_BYTES / 2));
            if (steps[i].params == sparse)
                params = text("%s, %s", params,
                              place("recv_rows", buffers[rank], WORKSPACE_BYTES - 4096));
            post(wire, steps[i].method, "{'group': 'g', 'rank': %d, %s}", rank, params);
        }
        for (int rank = 0; rank < n_buffers; rank++)
            assert_ok(reply_to((struct request){wire, first_id + rank}));
    }
    assert_ok(call(wire, "group.destroy", "{'group': 'g'}"));
}

void assert_all_zero(const void *memory, size_t size) {
    const uint8_t *bytes = memory;
    for (size_t i = 0; i < size; i++)
        if (bytes[i])
            fail_msg("byte %zu is 0x%02x", i, bytes[i]);
}

bool sum_with_guest(const char *memory, const char *shm, int count) {
    coll_client *client = client_new();
    coll_group *group = seat(client, 0, 2);
    int32_t *numbers;

    assert_succeeds(coll_alloc(client, count * sizeof(*numbers), (void **)&numbers));
    for (int i = 0; i < count; i++)
        numbers[i] = i;
    assert_succeeds(
        coll_all_reduce(group, numbers, numbers, count, COLL_INT32, COLL_SUM, NULL, NULL));
    struct program *guest =
        launch_program("../tests/guest", colld->socket, memory, shm, text("%d", count));
    int code = exit_code_of(guest);
    if (code == EXIT_SKIPPED)
        skip();
    if (code != 0) {
        print_message("%s", output_of(guest));
        assert_contains(output_of(guest), "namespace");
        return false;
    }
    assert_succeeds(coll_group_wait(group));
    for (int i = 0; i < count; i++)
        assert_int_equal(numbers[i], 2 * i);
    return true;
}
