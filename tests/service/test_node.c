/* colld as a program: its command line, its configuration file, its socket and what it says of
 * itself. Every colld here is given a socket in the case's own directory. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/service/member.h"
#include "tests/service/program.h"

static void status_describes_an_idle_node(void **state) {
    json_t *reply = status_at(colld->socket);
    assert_result(reply,
                  "{'version': '%s', 'protocol': 1, 'node': 'node0', 'pid': %d, 'groups': 1,"
                  " 'buffers': {'count': 0, 'host_bytes': 0, 'gpu_bytes': 0},"
                  " 'values': {'count': 0, 'bytes': 0}, 'host': {'threads': 2}, 'gpus': [],"
                  " 'communicators': [], 'communicators_created': 0,"
                  " 'operations': {'completed': 0, 'failed': 0, 'from_ring': 0, 'replayed': 0},"
                  " 'batches': {'host': 0, 'gpu': 0, 'nccl': 0}}",
                  COLLD_VERSION, colld->pid);
    assert_true(json_is_number(json_at(reply, "result.uptime_s")));
    assert_string_not_equal(string_at(reply, "result.host.vectors"), "");
}

static void status_counts_operations_per_rank(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_all_pair(members, 3);
    hang_up(members[2]->wire);
    assert_kind(reply_to(post_barrier(members[0])), "peer_lost");
    assert_result(call(members[0]->wire, "status", "{}"),
                  "{'connections': 2, 'groups': 2, 'batches': {'host': 1},"
                  " 'operations': {'completed': 3, 'failed': 1}}");
}

static void help_lists_methods_that_all_refuse_an_unknown_parameter(void **state) {
    struct wire *wire = connection();
    json_t *methods = json_at(call(wire, "help", "{}"), "result.methods"), *method;
    size_t index, n_joins = 0;
    json_array_foreach(methods, index, method) {
        const char *name = string_at(method, "method");
        assert_matches(call(wire, name, "{'no_such': 1}"), "{'error': {'code': -32602}}");
        if (strcmp(name, "group.join") == 0) {
            assert_matches(method, "{'required': ['group']}");
            assert_int_equal(json_array_size(json_at(method, "optional")), 7);
            n_joins++;
        }
    }
    assert_int_equal(n_joins, 1);
}

static void it_needs_no_configuration(void **state) {
    restart_with(NULL);
    struct member *member = join(1, 0);
    assert_all_pair(&member, 1);
}

static void the_configuration_names_socket_node_and_threads(void **state) {
    const char *socket = private_path("configured");
    struct program *program = launch(
        "--config", file_with("good.json", text("{'socket': '%s', 'node': 'seven', 'gpus': [],"
                                                " 'host_threads': 3}",
                                                socket)));
    assert_result(status_at(socket), "{'node': 'seven', 'host': {'threads': 3}, 'pid': %d}",
                  program->pid);
    assert_int_equal(kill(program->pid, SIGTERM), 0);
    assert_int_equal(exit_code_of(program), 0);
    assert_null(wire_connect(socket));
}

static void the_command_line_overrides_the_configuration(void **state) {
    const char *ignored = private_path("ignored");
    restart_with(text("{'socket': '%s', 'node': 'ignored', 'gpus': []}", ignored));
    assert_result(status_at(colld->socket), "{'node': 'node0'}");
}

static void the_configuration_sets_the_default_deadline(void **state) {
    restart_with(text("{'gpus': [], 'timeout_ms': 1}"));
    struct member *member = join(2, 0);
    assert_kind(reply_to(post_barrier(member)), "timeout");
    assert_ok(recover(member));
    post(member->wire, "barrier", "{'group': 'g', 'timeout_ms': 60000}");
    assert_silent(member->wire);
}

static void declared_groups_are_there_before_any_client(void **state) {
    restart_with(text("{'gpus': [], 'groups': [{'group': 'g', 'size': 2},"
                      " {'group': 'h', 'size': 5, 'gpus': []}]}"));
    struct wire *wire = connection();
    assert_result(group_info(wire), "{'size': 2, 'members': 0, 'owner': %u}", getuid());
    assert_result(call(wire, "group.join", "{'group': 'h'}"), "{'size': 5, 'epoch': 1}");
}

static void a_configuration_may_be_saved_with_a_byte_order_mark_and_crlf(void **state) {
    restart_with(
        text("\xef\xbb\xbf{\r\n\t'gpus': [],\r\n\t'groups': [{'group': 'é', 'size': 3}]\r\n}"));
    assert_result(call(connection(), "group.info", "{'group': '\\u00e9'}"), "{'size': 3}");
}

static void a_bad_configuration_is_named_with_its_line_or_key(void **state) {
    static const char *const mistakes[][2] = {
        {"{\n'gpus': [],\n'node' 'x'\n}", "bad.json:3"},
        {"", "bad.json"},
        {"{'gpus': [],\n}", "bad.json:2"},
        {"\xff\xfe{", "UTF-8"},
        {"[]", "object"},
        {"null", "object"},
        {"{'node': 'a',\n'node': 'b'}", "node"},
        {"{'threads': 4}", "threads"},
        {"{'socket': 7}", "socket"},
        {"{'node': ''}", "node"},
        {"{'host_threads': 'many'}", "host_threads"},
        {"{'host_threads': -1}", "host_threads"},
        {"{'host_threads': '2'}", "without quotes"},
        {"{'host_threads': 2.0}", "without a point"},
        {"{'storage_bytes': '1G'}", "storage_bytes"},
        {"{'gpus': [], 'groups': [{'group': 'g', 'size': 4097}]}", "4096"},
        {"{'timeout_ms': -1}", "timeout_ms"},
        {"{'limits': []}", "limits"},
        {"{'limits': {'sockets': 4}}", "sockets"},
        {"{'limits': {'groups': 0}}", "groups"},
        {"{'limits': {'groups': '4'}}", "groups"},
        {"{'socket_group': 'no such group'}", "socket_group"},
        {"{'gpus': [], 'groups': [{'group': 'g', 'size': 1, 'owner': -1}]}", "owner"},
        {"{'gpus': [], 'groups': [{'group': 'g', 'size': 1, 'share': 4294967295}]}", "share"},
        {"{'gpus': {}}", "gpus"},
        {"{'gpus': [{'name': 'a', 'device': 0, 'colour': 1}]}", "colour"},
        {"{'gpus': [{'name': 'a', 'device': []}]}", "device"},
        {"{'gpus': [{'name': 'a', 'device': 0, 'environment': {'X': 1}}]}", "environment"},
        {"{'gpus': [{'name': 'a', 'device': 999}]}", "device"},
        {"{'gpus': [], 'groups': [7]}", "groups"},
        {"{'gpus': [], 'groups': [{'group': 'g'}]}", "size"},
        {"{'gpus': [], 'groups': [{'group': 'g', 'size': 0}]}", "size"},
        {"{'gpus': [], 'groups': [{'group': 'g', 'size': 1, 'colour': 1}]}", "colour"},
        {"{'gpus': [], 'groups': [{'group': 'g', 'size': 1, 'gpus': ['absent']}]}", "absent"},
        {"{'gpus': [], 'groups': [{'group': 'twin', 'size': 1}, {'group': 'twin', 'size': 1}]}",
         "twin"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(mistakes); i++) {
        const char *path = file_with("bad.json", mistakes[i][0]);
        const char *output =
            assert_fails(launch("--socket", private_path("second"), "--config", path));
        assert_contains(output, path);
        assert_contains(output, mistakes[i][1]);
    }
}

static void a_missing_configuration_file_is_named(void **state) {
    const char *path = private_path("missing.json");
    assert_contains(assert_fails(launch("--socket", private_path("second"), "--config", path)),
                    path);
}

static void a_folder_is_no_configuration_file(void **state) {
    const char *output =
        assert_fails(launch("--socket", private_path("second"), "--config", colld->directory));
    assert_contains(output, text("%s: %s", colld->directory, strerror(EISDIR)));
}

static void a_bad_command_line_is_named(void **state) {
    const char *socket = private_path("second");
    assert_contains(assert_fails(launch("--socket", socket, "--colour")), "--colour");
    assert_contains(assert_fails(launch("--socket", socket, "--node")), "--node");
    assert_contains(assert_fails(launch("--socket", socket, "--node", "")), "--node");
    assert_contains(assert_fails(launch("--socket", socket, "--node", "caf\xe9")), "--node");
    assert_contains(assert_fails(launch("--socket", socket, "surplus")), "arguments");
}

static void help_and_version_are_no_failures(void **state) {
    struct program *help = launch("--socket", private_path("second"), "--help");
    assert_int_equal(exit_code_of(help), 0);
    assert_contains(output_of(help), "--config");
    struct program *version = launch("--socket", private_path("second"), "--version");
    assert_int_equal(exit_code_of(version), 0);
    assert_contains(output_of(version), COLLD_VERSION);
}

static void assert_cannot_listen_on(const char *socket) {
    assert_contains(assert_fails(launch("--socket", socket, "--config", colld->config)), socket);
}

static void a_second_colld_never_takes_a_live_socket(void **state) {
    assert_cannot_listen_on(colld->socket);
    assert_int_equal(daemon_number(colld, "pid"), colld->pid);
}

static void nor_that_of_a_colld_that_is_too_busy_to_answer(void **state) {
    assert_int_equal(kill(colld->pid, SIGSTOP), 0);
    assert_cannot_listen_on(colld->socket);
    assert_int_equal(kill(colld->pid, SIGCONT), 0);
    assert_int_equal(daemon_number(colld, "pid"), colld->pid);
}

static void a_stale_socket_is_replaced(void **state) {
    daemon_kill(colld);
    assert_int_equal(access(colld->socket, F_OK), 0);
    assert_true(daemon_relaunch(colld));
    assert_int_equal(daemon_number(colld, "pid"), colld->pid);
}

static void a_file_that_is_no_socket_is_left_alone(void **state) {
    const char *path = file_with("notes", "precious");
    assert_cannot_listen_on(path);
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_size, strlen("precious"));
}

static void a_socket_in_a_missing_folder_is_named(void **state) {
    assert_cannot_listen_on(private_path("missing/socket"));
}

static void the_socket_is_closed_to_other_users(void **state) {
    struct stat status;
    assert_int_equal(stat(colld->socket, &status), 0);
    assert_int_equal(status.st_mode & (S_IRWXG | S_IRWXO), 0);
}

static void a_group_is_closed_to_other_users_of_an_opened_socket(void **state) {
    struct member *owner = join(2, 0);
    struct request waiting = post_barrier(owner);
    struct wire *stranger = stranger_to(0);

    static const char *const methods[] = {"group.join",    "group.info", "group.abort",
                                          "group.destroy", "value.list", "barrier"};
    for (size_t i = 0; i < ARRAY_LENGTH(methods); i++)
        assert_kind(call(stranger, methods[i], "{'group': 'g'}"), "denied");
    assert_matches(listed(stranger), "[]");
    assert_waits_for(waiting, "[1]");
}

static void stopping_tells_the_ranks_that_wait_and_removes_the_socket(void **state) {
    struct member *member = join(2, 0);
    struct request waiting = post_barrier(member);
    assert_waits_for(waiting, "[1]");
    assert_int_equal(kill(colld->pid, SIGINT), 0);
    assert_kind(reply_to(waiting), "unavailable");
    assert_int_equal(access(colld->socket, F_OK), -1);
}

static void a_socket_path_that_is_too_long_is_refused(void **state) {
    assert_cannot_listen_on(private_path(text("%0120d", 0)));
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(status_describes_an_idle_node),
        CASE(status_counts_operations_per_rank),
        CASE(help_lists_methods_that_all_refuse_an_unknown_parameter),
        CASE(it_needs_no_configuration),
        CASE(the_configuration_names_socket_node_and_threads),
        CASE(the_command_line_overrides_the_configuration),
        CASE(the_configuration_sets_the_default_deadline),
        CASE(declared_groups_are_there_before_any_client),
        CASE(a_configuration_may_be_saved_with_a_byte_order_mark_and_crlf),
        CASE(a_bad_configuration_is_named_with_its_line_or_key),
        CASE(a_missing_configuration_file_is_named),
        CASE(a_folder_is_no_configuration_file),
        CASE(a_bad_command_line_is_named),
        CASE(help_and_version_are_no_failures),
        CASE(a_second_colld_never_takes_a_live_socket),
        CASE(nor_that_of_a_colld_that_is_too_busy_to_answer),
        CASE(a_stale_socket_is_replaced),
        CASE(a_file_that_is_no_socket_is_left_alone),
        CASE(a_socket_in_a_missing_folder_is_named),
        CASE(the_socket_is_closed_to_other_users),
        CASE(a_group_is_closed_to_other_users_of_an_opened_socket),
        CASE(stopping_tells_the_ranks_that_wait_and_removes_the_socket),
        CASE(a_socket_path_that_is_too_long_is_refused),
    };
    return cmocka_run_group_tests_name("node", cases, NULL, NULL);
}
