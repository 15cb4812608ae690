/* Joining daemons into a cluster: who may, what the nodes then know, and the group `world`. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/cluster/nodes.h"

static void a_lone_node_lists_itself_and_has_a_world(void **state) {
    add_nodes(1, HOST_ONLY_CONFIG);
    assert_result(ask(0, "node.list", "{}"),
                  "{'state': 'alone', 'error': null, 'clashes': [], 'nodes': [{'name': 'node0',"
                  " 'version': '%s', 'gpus': [], 'self': true, 'state': 'up'}]}",
                  COLLD_VERSION);
    assert_result(ask(0, "group.list", "{}"),
                  "{'groups': [{'group': 'world', 'size': 1, 'members': 0, 'built_in': true}]}");
    assert_all_pair((struct member *[]){join_on(0, "world", 1, 0)}, 1);
    assert_result(ask(0, "status", "{}"),
                  "{'groups': 1, 'batches': {'mpi': 0},"
                  " 'link': {'control_messages': 0, 'control_bytes': 0, 'data_bytes': 0}}");
}

static void every_node_lists_all_in_the_order_of_mpirun(void **state) {
    add_nodes(N_NODES, HOST_ONLY_CONFIG);
    struct daemon *first = cluster.nodes[0];
    cluster.nodes[0] = cluster.nodes[2];
    cluster.nodes[2] = first;
    form();
    for (int node = 0; node < N_NODES; node++) {
        json_t *reply = ask(node, "node.list", "{}");
        assert_result(reply, "{'state': 'joined', 'error': null, 'clashes': [], 'nodes':"
                             " [{'name': 'node2'}, {'name': 'node1'}, {'name': 'node0'}]}");
        for (int other = 0; other < N_NODES; other++)
            assert_matches(json_array_get(json_at(reply, "result.nodes"), other),
                           "{'version': '%s', 'gpus': [], 'state': 'up', 'self': %s}",
                           COLLD_VERSION, other == node ? "true" : "false");
    }
}

/* Runs mpirun, which must fail, and returns what it printed. */
static const char *refusal_of(struct cluster *refused) {
    enum {
        CAPACITY = 16384
    };
    char *output = defer(free, calloc(1, CAPACITY));
    int fd = memfd_create("output", MFD_CLOEXEC);
    cluster_launch(refused, fd);
    int status = cluster_await_mpirun(refused, FORMING_TIMEOUT_MS);
    ssize_t size = pread(fd, output, CAPACITY - 1, 0);
    close(fd);
    assert_true(status > 0 && size > 0);
    return output;
}

static void rename_node(int node, const char *name) {
    struct daemon *renamed = cluster.nodes[node];
    assert_true(daemon_terminate(renamed));
    snprintf(renamed->name, sizeof renamed->name, "%s", name);
    assert_true(daemon_relaunch(renamed));
}

static void two_nodes_of_one_name_are_refused_and_both_are_named(void **state) {
    add_nodes(N_NODES, HOST_ONLY_CONFIG);
    rename_node(2, "node0");
    struct member *local = join_on(0, "g", 1, 0);
    const char *output = refusal_of(&cluster);
    assert_contains(output, "node0");
    assert_contains(output, "rank 0");
    assert_contains(output, "rank 2");
    for (int node = 0; node < N_NODES; node++)
        assert_result(ask(node, "node.list", "{}"), "{'state': 'alone'}");
    assert_all_pair(&local, 1);

    rename_node(2, "node2");
    form();
    assert_result(ask(0, "node.list", "{}"), "{'error': null}");
    assert_all_pair(&local, 1);
}

static void several_links_do_not_make_one_node_of_two_namesakes(void **state) {
    add_nodes(2, HOST_ONLY_CONFIG);
    rename_node(1, "node0");
    cluster.links = "32";
    const char *output = refusal_of(&cluster);
    assert_contains(output, "two nodes are named \"node0\"");
    assert_contains(output, "rank 0");
    assert_contains(output, "rank 3");
}

/* Answers one request on the node's socket, as a colld of another release would. */
static void *pretend_to_be_older(void *listener) {
    const char *reply = "{\"jsonrpc\": \"2.0\", \"id\": 1, \"result\": {\"node\": \"older\","
                        " \"version\": \"0.0.1\", \"protocol\": 0, \"gpus\": []}}\n";
    int fd = accept4(*(int *)listener, NULL, NULL, SOCK_CLOEXEC);
    char request[256];
    if (read(fd, request, sizeof request) > 0)
        send(fd, reply, strlen(reply), MSG_NOSIGNAL);
    close(fd);
    return NULL;
}

static void another_version_is_refused_and_both_are_named(void **state) {
    add_nodes(2, HOST_ONLY_CONFIG);
    assert_true(daemon_terminate(cluster.nodes[1]));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", cluster.nodes[1]->socket);
    static int listener;
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    pthread_t older;
    assert_int_equal(pthread_create(&older, NULL, pretend_to_be_older, &listener), 0);

    const char *output = refusal_of(&cluster);
    shutdown(listener, SHUT_RDWR);
    pthread_join(older, NULL);
    close(listener);
    assert_contains(output, "older");
    assert_contains(output, "0.0.1");
    assert_contains(output, COLLD_VERSION);
    assert_result(ask(0, "node.list", "{}"), "{'state': 'alone'}");
}

static void a_link_without_a_daemon_names_the_socket_and_the_others_stay_alone(void **state) {
    add_nodes(N_NODES, HOST_ONLY_CONFIG);
    assert_true(daemon_terminate(cluster.nodes[1]));
    assert_contains(refusal_of(&cluster), cluster.nodes[1]->socket);
    assert_all_pair((struct member *[]){join_on(0, "g", 1, 0)}, 1);
    form();
    assert_result(info_on(1, "g"), "{'members': 1}");
}

/* The daemon refuses before it looks at the descriptors. */
static json_t *attach(struct wire *wire) {
    json_t *params = parse("{'nodes': [{'name': 'node0', 'version': '%s', 'gpus': []}],"
                           " 'position': 0}",
                           COLLD_VERSION);
    int fd = sealed_memfd(1, NULL);
    int64_t id = wire_send_json(wire, "link.attach", json_incref(params), (int[]){fd, fd}, 2);
    close(fd);
    return reply_to((struct request){wire, id});
}

static void a_second_link_is_refused_and_disturbs_nothing(void **state) {
    struct member *members[N_NODES];
    join_across(members, "g");
    assert_kind(attach(connection_to(0)), "exists");
    struct cluster second = cluster;
    second.mpirun = 0;
    assert_contains(refusal_of(&second), "cannot attach");
    assert_all_pair(members, N_NODES);
}

static void another_user_may_not_attach_as_a_link(void **state) {
    add_nodes(1, HOST_ONLY_CONFIG);
    assert_kind(attach(stranger_to(0)), "denied");
    assert_result(ask(0, "node.list", "{}"), "{'state': 'alone'}");
}

static void a_group_is_closed_to_other_users_on_other_nodes_too(void **state) {
    static const char *const methods[] = {"group.join", "group.info", "group.abort",
                                          "group.destroy", "value.list"};
    struct member *owner = join_on(0, "g", 2, 0);
    struct request waiting = post_barrier(owner);
    struct wire *stranger = stranger_to(1);
    for (size_t i = 0; i < ARRAY_LENGTH(methods); i++)
        assert_kind(call(stranger, methods[i], "{'group': 'g'}"), "denied");
    assert_waits_for(waiting, "[1]");
}

static int64_t link_time_us(int node, int lane) {
    pid_t pid = cluster_link(&cluster, node, lane);
    clockid_t clock;
    struct timespec time;
    assert_true(pid > 0);
    assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
    assert_int_equal(clock_gettime(clock, &time), 0);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int64_t links_time_us(int node) {
    int64_t sum = 0;
    for (int lane = 0; lane < cluster.links[node] - '0'; lane++)
        sum += link_time_us(node, lane);
    return sum;
}

static void idle_links_sleep_and_the_cluster_lasts(void **state) {
    enum {
        IDLE_MS = 6000,       /* longer than it takes to give a node up */
        TOLERATED_PERCENT = 3 /* the promise is 1 */
    };
    struct member *members[N_NODES];
    join_across(members, "g");
    assert_all_pair(members, N_NODES);
    int64_t before = links_time_us(1);
    sleep_ms(IDLE_MS);
    double percent = (double)(links_time_us(1) - before) / (10.0 * IDLE_MS);
    print_message("             a node's links used %.2f %% of a core\n", percent);
    assert_true(percent < TOLERATED_PERCENT);
    assert_all_pair(members, N_NODES);
}

static void world_has_a_seat_on_each_node(void **state) {
    struct member *members[N_NODES];
    assert_kind(ask(1, "group.join", "{'group': 'world', 'rank': 0}"), "invalid");
    assert_kind(ask(1, "group.join", "{'group': 'world', 'size': 4}"), "exists");
    for (int node = N_NODES - 1; node >= 0; node--) {
        members[node] = member_on(node);
        members[node]->group = "world";
        assert_result(call(members[node]->wire, "group.join", "{'group': 'world'}"),
                      "{'rank': %d, 'size': 3, 'local_rank': 0}", node);
        assert_kind(ask(node, "group.join", "{'group': 'world'}"), "exists");
    }
    assert_result(info_on(1, "world"),
                  "{'built_in': true, 'members': 3, 'seats':"
                  " [{'node': 'node0'}, {'node': 'node1'}, {'node': 'node2'}]}");
    assert_all_pair(members, N_NODES);
}

static void world_can_be_neither_destroyed_nor_created(void **state) {
    struct member *members[N_NODES];
    join_across(members, "world");
    for (int node = 0; node < N_NODES; node++) {
        assert_kind(ask(node, "group.destroy", "{'group': 'world'}"), "denied");
        assert_kind(ask(node, "group.create", "{'group': 'world', 'size': 3}"), "exists");
    }
    assert_all_pair(members, N_NODES);
}

static void world_is_replaced_when_other_nodes_join(void **state) {
    struct member *members[N_NODES];
    add_nodes(1, HOST_ONLY_CONFIG);
    members[0] = join_on(0, "world", 1, 0);
    for (int size = 2; size <= N_NODES; size++) {
        add_nodes(size, HOST_ONLY_CONFIG);
        part();
        for (int node = 0; node < size - 1; node++)
            assert_ok(recover(members[node]));
        form();
        for (int node = 0; node < size - 1; node++)
            assert_kind(reply_to(post_barrier(members[node])), "aborted");
        for (int node = 0; node < size; node++)
            members[node] = join_on(node, "world", size, node);
        assert_all_pair(members, size);
    }
}

static void world_keeps_its_members_when_the_same_nodes_join_again(void **state) {
    struct member *members[N_NODES];
    join_across(members, "world");
    part();
    assert_result(info_on(2, "world"), "{'size': 3}");
    form();
    assert_converge(members, N_NODES);

    daemon_kill(cluster.nodes[0]);
    form();
    members[0] = join_on(0, "world", N_NODES, 0);
    assert_converge(members, N_NODES);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        EMPTY_CASE(a_lone_node_lists_itself_and_has_a_world),
        EMPTY_CASE(every_node_lists_all_in_the_order_of_mpirun),
        EMPTY_CASE(two_nodes_of_one_name_are_refused_and_both_are_named),
        EMPTY_CASE(several_links_do_not_make_one_node_of_two_namesakes),
        EMPTY_CASE(another_version_is_refused_and_both_are_named),
        EMPTY_CASE(a_link_without_a_daemon_names_the_socket_and_the_others_stay_alone),
        CLUSTER_CASE(a_second_link_is_refused_and_disturbs_nothing),
        EMPTY_CASE(another_user_may_not_attach_as_a_link),
        CLUSTER_CASE(a_group_is_closed_to_other_users_on_other_nodes_too),
        LANES_CASE(idle_links_sleep_and_the_cluster_lasts),
        CLUSTER_CASE(world_has_a_seat_on_each_node),
        CLUSTER_CASE(world_can_be_neither_destroyed_nor_created),
        EMPTY_CASE(world_is_replaced_when_other_nodes_join),
        CLUSTER_CASE(world_keeps_its_members_when_the_same_nodes_join_again),
    };
    return run_cluster_cases("forming", cases);
}
