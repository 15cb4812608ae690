/* What a client says or leaves behind reaches nobody else, and it may run in a container. */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/tenants/tenants.h"

static void reused_memory_shows_no_earlier_user_s_bytes(void **state) {
    const struct account *users[] = {&alice, &bob};
    for (int i = 0; i < 2; i++) {
        struct wire *wire = connection_as(users[i]);
        struct buffer *own[] = {buffer_new(wire, WORKSPACE_BYTES),
                                buffer_new(wire, WORKSPACE_BYTES)};
        for (int rank = 0; rank < 2; rank++)
            memset(own[rank]->memory, i == 0 ? 0x3a : 0, WORKSPACE_BYTES);
        use_staging(wire, (int64_t[]){own[0]->id, own[1]->id}, 2, 4096 - i);
        for (int rank = 0; rank < 2 && i == 1; rank++)
            assert_all_zero(own[rank]->memory, WORKSPACE_BYTES);
        hang_up(wire);
    }
}

static void sizes_that_would_overflow_are_refused(void **state) {
#define LARGEST "281474976710656" /* 2^48, which is still decoded */
#define SPARSE "'send_rows': {'buffer': 1}, 'recv_rows': {'buffer': 1}, 'height': 9, "
    static const char *const attempts[][3] = {
        {"all_gather", "0", "'count': " LARGEST},
        {"all_gather", "0", "'count': 2305843009213693952"}, /* times 8 it is 2^64 */
        {"all_gather", "0", "'count': 1152921504606846976"}, /* and this for both ranks */
        {"all_gather", "0", "'count': -1"},
        {"all_gather", LARGEST, "'count': 1"},
        {"all_gather", "9223372036854775807", "'count': 1"},
        {"all_gather", "-8", "'count': 1"},
        {"all_gather_v", "0", "'count': 1, 'capacity': 2305843009213693952"},
        {"all_to_all_v", "0",
         "'send_counts': [9223372036854775807, 9223372036854775807], 'recv_counts': [1, 1]"},
        {"all_to_all_v", "0", "'send_counts': [2, -1], 'recv_counts': [2, 1]"},
        {"sparse_all_gather", "0", SPARSE "'count': 8192, 'capacity': 0, 'width': " LARGEST},
        {"sparse_all_gather", "0", SPARSE "'count': 0, 'capacity': 8192, 'width': " LARGEST},
        {"sparse_all_reduce", "0", SPARSE "'count': 1, 'capacity': " LARGEST ", 'width': 65536"}};
    struct member *member = join(2, 0);

    for (size_t i = 0; i < ARRAY_LENGTH(attempts); i++) {
        json_t *reply = call(member->wire, attempts[i][0],
                             "{'group': 'g', 'send': {'buffer': 1, 'offset': %s}, 'dtype': 'int64',"
                             " 'recv': {'buffer': 1, 'offset': 4096}, %s}",
                             attempts[i][1], attempts[i][2]);
        assert_error(reply, "{'kind': 'invalid', 'written': false}");
        assert_ok(recover(member));
    }
    assert_all_zero(member->buffer->memory, member->buffer->size);
}

static void end_process(void *pid) {
    kill((pid_t)(intptr_t)pid, SIGKILL);
    waitpid((pid_t)(intptr_t)pid, NULL, 0);
}

/* Makes the row number valid and invalid by turns, until the case ends. */
static void keep_changing(volatile int64_t *row) {
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (uint64_t turn = 0;; turn++)
            *row = turn % 2 ? 0 : INT64_C(1) << 40;
    }
    assert_true(pid > 0);
    defer(end_process, (void *)(intptr_t)pid);
}

static void a_row_number_cannot_be_changed_once_it_has_been_checked(void **state) {
    enum {
        N_ROWS = 1024
    };
    struct member *member = join(1, 0);
    struct region rows = region_new(member, N_ROWS, 0), values = region_new(member, N_ROWS, 0);
    struct region rows_out = region_new(member, N_ROWS, 0), out = region_new(member, N_ROWS, 0);

    keep_changing(&rows.words[0]);
    for (int i = 0; i < 200; i++) {
        json_t *reply = call(member->wire, i % 2 ? "sparse_all_gather" : "sparse_all_reduce",
                             "{'group': 'g', 'send_rows': %s, 'send': %s, 'recv_rows': %s,"
                             " 'recv': %s, 'count': %d, 'capacity': %d, 'height': 2, 'width': 1,"
                             " 'dtype': 'float64'}",
                             rows.json, values.json, rows_out.json, out.json, N_ROWS, N_ROWS);
        if (!json_at(reply, "result")) {
            assert_error(reply, "{'kind': 'invalid', 'ranks': [0]}");
            assert_ok(recover(member));
        }
        assert_all_zero(rows_out.words, N_ROWS * sizeof(int64_t));
    }
}

/* As JSON spells them: a new line, the escape of a terminal in 7 and in 8 bits, and DEL. */
static const char *const controls[] = {"\\n", "\\r", "\\u001b", "\\u009b", "\\u007f"};

static void a_name_has_no_control_characters(void **state) {
    static const char *const places[][2] = {
        {"group.join", "'size': 1, 'group'"},
        {"group.join", "'group': 'h', 'size': 1, 'job'"},
        {"group.join", "'group': 'h', 'size': 1, 'worker'"},
        {"group.subgroup", "'group': 'g', 'ranks': [0], 'name'"},
        {"value.publish", "'group': 'g', 'count': 0, 'dtype': 'int8', 'name'"}};
    struct wire *wire = join(1, 0)->wire;
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++)
        for (size_t j = 0; j < ARRAY_LENGTH(controls); j++)
            assert_mentions(call(wire, places[i][0], "{%s: 'a%sb'}", places[i][1], controls[j]),
                            "control characters");
}

static void assert_is_text(const char *output) {
    assert_null(strpbrk(output, "\r\x1b\x7f"));
    assert_null(strstr(output, "\xc2\x9b"));
    assert_null(strstr(output, "\nforged"));
}

static const char *collctl_group(const char *name, const char *option) {
    struct program *program =
        launch_program("collctl", "--socket", colld->socket, "group", name, option);
    assert_int_equal(exit_code_of(program), 0);
    return output_of(program);
}

static void what_a_client_says_stays_text_in_the_log_and_in_collctl(void **state) {
    struct program *log = restart_logging(HOST_ONLY_CONFIG);
    struct wire *wire = join(1, 0)->wire;
    for (size_t i = 0; i < ARRAY_LENGTH(controls); i++) {
        assert_ok(
            call(wire, "group.abort", "{'group': 'g', 'reason': 'x%sforged%zu'}", controls[i], i));
        const char *shown = collctl_group("g", NULL);
        assert_contains(shown, text("forged%zu", i));
        assert_is_text(shown);
        assert_ok(call(wire, "group.recover", "{'group': 'g'}"));

        json_t *reply = call(wire, "barrier", "{'group': 'g', 'x%sforged': 1}", controls[i]);
        assert_is_text(reply_message(reply));
        assert_is_text(collctl_group("g", NULL));
        assert_ok(call(wire, "group.recover", "{'group': 'g'}"));
    }
    assert_contains(output_of(log), "forged0");
    assert_is_text(output_of(log));
}

static void a_name_is_no_format_and_no_json(void **state) {
    const char *name = "%s%n\",\"owner\":0,\"<b>$(x)";
    struct program *log = restart_logging(HOST_ONLY_CONFIG);
    struct wire *wire = connection();

    assert_ok(keep(wire_call(wire, "group.join", "{ss si ss ss}", "group", name, "size", 1, "job",
                             name, "worker", name)));
    assert_ok(keep(wire_call(wire, "group.abort", "{ss}", "group", name)));
    assert_contains(output_of(log), name);
    assert_contains(collctl_group(name, NULL), text("%s", "%s%n"));
    json_t *json = keep(json_loads(collctl_group(name, "--json"), JSON_REJECT_DUPLICATES, NULL));
    assert_string_equal(string_at(json, "group"), name);
    assert_string_equal(string_at(json, "seats.0.worker"), name);
    struct program *table = launch_program("collctl", "--socket", colld->socket, "groups");
    assert_int_equal(exit_code_of(table), 0);
    assert_contains(output_of(table), name);
}

static void a_client_in_other_namespaces_needs_no_room_in_dev_shm(void **state) {
    assert_true(sum_with_guest("host", "tiny", 1 << 20));
}

static void nor_any_dev_shm(void **state) {
    assert_true(sum_with_guest("host", "absent", 1 << 20));
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(reused_memory_shows_no_earlier_user_s_bytes),
        CASE(sizes_that_would_overflow_are_refused),
        CASE(a_row_number_cannot_be_changed_once_it_has_been_checked),
        CASE(a_name_has_no_control_characters),
        CASE(what_a_client_says_stays_text_in_the_log_and_in_collctl),
        CASE(a_name_is_no_format_and_no_json),
        CASE(a_client_in_other_namespaces_needs_no_room_in_dev_shm),
        CASE(nor_any_dev_shm),
    };
    return cmocka_run_group_tests_name("tenants_isolation", cases, NULL, NULL);
}
