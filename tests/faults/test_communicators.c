/* The cap on communicators. Six workers on one card have enough sets between them to reach it. */
#include "tests/service/expect.h"

enum {
    CAP = 32,
    N_WORKERS = 6,
    ALL_WORKERS = (1 << N_WORKERS) - 1,
    NCCL_PATIENCE_MS = 60000
};

static const char *configuration(void) {
    const char *workers = "";
    for (int i = 0; i < N_WORKERS; i++)
        workers = text("%s%s{'name': '%d', 'device': 0, 'environment': {'NCCL_HOSTID': '%d',"
                       " 'NCCL_SOCKET_IFNAME': 'lo'}}",
                       workers, i ? ", " : "", i, i);
    return text("{'host_threads': 2, 'gpus': [%s]}", workers);
}

/* A set has a bit for each worker. */
static json_t *names_of(unsigned set) {
    json_t *names = keep(json_array());
    for (int i = 0; i < N_WORKERS; i++)
        if (set & 1u << i)
            json_array_append_new(names, json_sprintf("%d", i));
    return names;
}

static void use(struct wire *wire, unsigned set) {
    assert_ok(keep(wire_call(wire, "group.create", "{s:s, s:i, s:O}", "group", "g", "size",
                             __builtin_popcount(set), "gpus", names_of(set))));
    assert_ok(call(wire, "group.destroy", "{'group': 'g'}"));
}

static bool is_kept(struct wire *wire, unsigned set) {
    json_t *communicators = json_at(call(wire, "status", "{}"), "result.communicators"), *entry;
    size_t index;
    assert_int_equal(json_array_size(communicators), CAP);
    json_array_foreach(communicators, index, entry)
        if (json_equal(json_at(entry, "gpus"), names_of(set)))
            return true;
    return false;
}

static void the_communicator_that_has_been_idle_longest_makes_room(void **state) {
    unsigned sets[ALL_WORKERS], n_sets = 0;
    for (int size = 2; size <= 3; size++)
        for (unsigned set = 0; set < ALL_WORKERS; set++)
            if (__builtin_popcount(set) == size)
                sets[n_sets++] = set;
    restart_with(configuration());
    struct wire *wire = connection();
    wire->timeout_ms = NCCL_PATIENCE_MS;

    for (int i = 0; i < CAP - 1; i++)
        use(wire, sets[i]);
    use(wire, sets[0]);
    assert_true(is_kept(wire, sets[1]));
    use(wire, sets[CAP - 1]);
    assert_false(is_kept(wire, sets[1]));
    assert_true(is_kept(wire, sets[2]));
    use(wire, sets[CAP]);
    assert_false(is_kept(wire, sets[2]));
    assert_true(is_kept(wire, sets[0]));
    assert_true(is_kept(wire, ALL_WORKERS));
    assert_int_equal(daemon_number(colld, "communicators_created"), CAP + 2);
}

static bool finds_gpu(void) {
    struct daemon *probe = daemon_start(NULL);
    bool found = probe && daemon_number(probe, "gpus.0.pid") > 0;
    daemon_stop(probe);
    return found;
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(the_communicator_that_has_been_idle_longest_makes_room),
    };
    if (!finds_gpu())
        return EXIT_SKIPPED;
    return cmocka_run_group_tests_name("communicators", cases, NULL, NULL);
}
