/* Who may connect, and whose the groups and values are. */
#include <sys/stat.h>
#include <unistd.h>

#include "tests/tenants/tenants.h"

static const char *with_team(void) {
    return text(", 'share': %d", TEAM);
}

static void assert_closed_to(const struct account *account, const char *group) {
    static const char *const attempts[][2] = {
        {"group.join", ""},
        {"group.join", ", 'size': 2"},
        {"group.info", ""},
        {"group.seat", ""},
        {"group.lookup", ", 'rank': 0"},
        {"group.abort", ""},
        {"group.abort", ", 'rank': 0"},
        {"group.leave", ", 'rank': 0"},
        {"group.recover", ", 'rank': 0"},
        {"group.subgroup", ", 'name': 'mine', 'ranks': [0]"},
        {"group.shrink", ", 'name': 'mine'"},
        {"group.split", ", 'name': 'mine'"},
        {"group.destroy", ""},
        {"value.list", ""},
        {"value.drop", ", 'name': 'v', 'rank': 0"},
        {"value.fetch", ", 'values': [{'rank': 0, 'name': 'v'}], 'capacity': 0"}};
    struct wire *wire = connection_as(account);
    for (size_t i = 0; i < ARRAY_LENGTH(attempts); i++)
        assert_kind(call(wire, attempts[i][0], "{'group': '%s' %s}", group, attempts[i][1]),
                    "denied");
    assert_matches(listed(wire), "[]");
}

static void a_group_and_its_values_are_closed_even_to_the_owner_s_unix_group(void **state) {
    struct member *owner = join_as(&alice, "g", 2, 0, "");
    assert_ok(publish(owner, "v", "[42]"));
    struct request waiting = post_barrier(owner);
    assert_closed_to(&bob, "g");

    struct member *peer = join_as(&alice, "g", 2, 1, "");
    assert_ok(reply_to(post_barrier(peer)));
    assert_ok(reply_to(waiting));
    assert_fetches(post_fetch(peer, "[{'rank': 0, 'name': 'v'}]", ""), "[42]");
    assert_result(group_info(peer->wire), "{'owner': %u, 'share': null}", alice.uid);
}

static void an_empty_group_stays_its_owner_s(void **state) {
    hang_up(join_as(&alice, "g", 2, 0, "")->wire);
    assert_closed_to(&bob, "g");
    assert_kind(call(connection_as(&bob), "group.create", "{'group': 'g', 'size': 2}"), "exists");
}

static void a_client_cannot_say_who_it_is(void **state) {
    static const char *const claims[] = {"'uid': 0", "'owner': 0", "'gids': [0]"};
    struct wire *wire = connection_as(&alice);
    for (size_t i = 0; i < ARRAY_LENGTH(claims); i++)
        assert_kind(call(wire, "group.join", "{'group': 'g', 'size': 1, %s}", claims[i]),
                    "invalid");
}

static void root_may_see_and_destroy_any_group(void **state) {
    join_as(&alice, "g", 2, 0, "");
    struct wire *root = connection();
    assert_matches(listed(root), "[{'group': 'g', 'owner': %u}]", alice.uid);
    assert_ok(call(root, "group.destroy", "{'group': 'g'}"));
}

static void a_shared_group_is_open_to_that_unix_group_alone(void **state) {
    struct member *members[] = {join_as(&alice, "g", 2, 0, with_team()),
                                join_as(&bob, "g", 2, 1, "")};
    assert_ok(publish(members[0], "v", "[42]"));
    assert_closed_to(&carol, "g");
    assert_all_pair(members, 2);
    assert_fetches(post_fetch(members[1], "[{'rank': 0, 'name': 'v'}]", ""), "[42]");
    assert_matches(listed(members[1]->wire), "[{'owner': %u, 'share': %d}]", alice.uid, TEAM);
    assert_ok(call(members[1]->wire, "group.destroy", "{'group': 'g'}"));
}

static void a_group_may_be_shared_when_it_is_created_ahead(void **state) {
    assert_ok(
        call(connection_as(&bob), "group.create", "{'group': 'g', 'size': 2 %s}", with_team()));
    join_as(&alice, "g", 2, 0, "");
    assert_closed_to(&carol, "g");
}

static void only_a_member_of_a_unix_group_shares_with_it(void **state) {
    struct wire *wire = connection_as(&carol);
    assert_kind(call(wire, "group.create", "{'group': 'g', 'size': 1 %s}", with_team()), "denied");
    assert_kind(call(wire, "group.join", "{'group': 'g', 'size': 1 %s}", with_team()), "denied");
    assert_matches(listed(wire), "[]");
}

static void a_later_join_cannot_open_a_group(void **state) {
    struct member *owner = join_as(&alice, "g", 2, 0, "");
    assert_kind(call(owner->wire, "group.join", "{'group': 'g', 'size': 2 %s}", with_team()),
                "exists");
    assert_closed_to(&bob, "g");
}

static void a_derived_group_has_the_owner_and_share_of_its_parent(void **state) {
    join_as(&alice, "g", 2, 0, with_team());
    struct wire *wire = join_as(&bob, "g", 2, 1, "")->wire;
    assert_ok(call(wire, "group.subgroup", "{'group': 'g', 'name': 'h', 'ranks': [1, 0]}"));
    assert_result(call(wire, "group.info", "{'group': 'h'}"), "{'owner': %u, 'share': %d}",
                  alice.uid, TEAM);
    assert_closed_to(&carol, "h");
}

static void deriving_takes_no_seat_in_another_user_s_group(void **state) {
    struct member *owner = join_as(&alice, "g", 1, 0, "");
    leave(owner);
    assert_kind(call(join_as(&carol, "own", 1, 0, "")->wire, "group.subgroup",
                     "{'group': 'own', 'name': 'g', 'ranks': [0]}"),
                "exists");
    assert_result(group_info(owner->wire), "{'members': 0}");
}

static void the_library_shares_a_group_on_request(void **state) {
    require_root();
    coll_client *client = client_new();
    coll_group *group;
    coll_join_options unknown = {.size = sizeof(unknown), .share = "no such group"};
    assert_status(coll_group_join(client, "g", 0, 2, &unknown, &group), COLL_NOT_FOUND);
    seat_with(client, 0, 2, (coll_join_options){.share = text("%d", TEAM)});
    join_as(&bob, "g", 2, 1, "");
    assert_closed_to(&carol, "g");
}

static void a_declared_group_has_the_configured_owner_and_share(void **state) {
    restart_with(config_with(text("'groups': [{'group': 'own', 'size': 2, 'owner': %u},"
                                  " {'group': 'shared', 'size': 2, 'share': %d},"
                                  " {'group': 'plain', 'size': 2}]",
                                  alice.uid, TEAM)));
    assert_int_equal(json_array_size(listed(join_as(&alice, "own", 2, 0, "")->wire)), 2);
    assert_matches(listed(join_as(&bob, "shared", 2, 0, "")->wire), "[{'group': 'shared'}]");
    assert_closed_to(&carol, "plain");
}

/* Connections go to the nodes in turn, and so do the seats of this group. */
static void fill_world(const struct account *account, struct member **members) {
    for (int rank = 0; rank < cluster.n_nodes; rank++)
        members[rank] = join_as(account, "world", cluster.n_nodes, rank, "");
}

static void each_user_has_a_world_of_their_own(void **state) {
    struct member *alices[MAX_TEST_NODES] = {0}, *bobs[MAX_TEST_NODES] = {0};
    fill_world(&alice, alices);
    fill_world(&bob, bobs);
    assert_ok(publish(alices[0], "v", "[42]"));
    assert_result(call(connection_as(&bob), "value.list", "{'group': 'world'}"), "{'values': []}");
    assert_ok(call(connection_as(&bob), "group.abort", "{'group': 'world'}"));
    assert_kind(reply_to(post_barrier(bobs[0])), "aborted");
    assert_all_pair(alices, cluster.n_nodes);
    assert_result(call(connection_as(&alice), "group.list", "{}"),
                  "{'groups': [{'group': 'world', 'owner': %u, 'clash': false}]}", alice.uid);
}

static void the_socket_keeps_other_users_out_whatever_the_umask(void **state) {
    mode_t before = umask(0);
    restart_with(HOST_ONLY_CONFIG);
    umask(before);
    assert_null(try_connection_as(&alice, colld));
}

static void socket_group_lets_its_members_in_and_nobody_else(void **state) {
    struct stat status;
    require_root();
    restart_with(config_with(text("'socket_group': '%d'", TEAM)));
    assert_int_equal(stat(colld->socket, &status), 0);
    assert_int_equal(status.st_mode & ALLPERMS, 0660);
    assert_int_equal(status.st_gid, TEAM);
    assert_non_null(try_connection_as(&alice, colld));
    assert_non_null(try_connection_as(&bob, colld));
    assert_null(try_connection_as(&carol, colld));
}

/* Runs a colld as the user, and returns its socket. */
static const char *launch_rootless(const struct account *account, const char *keys,
                                   struct program **program) {
    const char *config = file_with("rootless.json", config_with(keys));
    const char *socket = private_path("rootless");
    require_root();
    if (chown(colld->directory, account->uid, account->gid) != 0 ||
        chown(config, account->uid, account->gid) != 0)
        skip();
    *program =
        launch_as(account, (const char *[]){"colld", "--socket", socket, "--config", config, NULL});
    return socket;
}

static void a_socket_group_that_colld_s_user_is_not_in_is_named(void **state) {
    struct program *program;
    launch_rootless(&carol, text("'socket_group': '%d'", TEAM), &program);
    assert_contains(assert_fails(program), "socket_group");
}

static void forget_variable(void *name) {
    unsetenv(name);
}

static void set_variable(char *name, const char *value) {
    setenv(defer(forget_variable, name), value, true);
}

static void a_client_refuses_another_user_s_daemon_unless_told_to_trust_it(void **state) {
    struct program *program;
    const char *socket = launch_rootless(&carol, "'node': 'rootless'", &program);
    coll_client *client;

    assert_ok(status_at(socket));
    assert_status(coll_connect(socket, &client), COLL_DENIED);
    assert_contains(coll_last_error(), text("COLLD_TRUST_UID=%u", carol.uid));
    assert_contains(assert_fails(launch_program("collctl", "status", "--socket", socket)),
                    "another user");
    set_variable("COLLD_SOCKET", socket);
    assert_status(coll_connect(NULL, &client), COLL_DENIED);
    set_variable("COLLD_TRUST_UID", text("%u", alice.uid));
    assert_status(coll_connect(socket, &client), COLL_DENIED);
    set_variable("COLLD_TRUST_UID", text("%u", carol.uid));
    assert_succeeds(coll_connect(socket, &client));
    coll_disconnect(client);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_group_and_its_values_are_closed_even_to_the_owner_s_unix_group),
        CASE(an_empty_group_stays_its_owner_s),
        CASE(a_client_cannot_say_who_it_is),
        CASE(root_may_see_and_destroy_any_group),
        CASE(a_shared_group_is_open_to_that_unix_group_alone),
        CASE(a_group_may_be_shared_when_it_is_created_ahead),
        CASE(only_a_member_of_a_unix_group_shares_with_it),
        CASE(a_later_join_cannot_open_a_group),
        CASE(a_derived_group_has_the_owner_and_share_of_its_parent),
        CASE(deriving_takes_no_seat_in_another_user_s_group),
        CASE(the_library_shares_a_group_on_request),
        CASE(a_declared_group_has_the_configured_owner_and_share),
        CASE(each_user_has_a_world_of_their_own),
        CASE(the_socket_keeps_other_users_out_whatever_the_umask),
        CASE(socket_group_lets_its_members_in_and_nobody_else),
        CASE(a_socket_group_that_colld_s_user_is_not_in_is_named),
        CASE(a_client_refuses_another_user_s_daemon_unless_told_to_trust_it),
    };
    return cmocka_run_group_tests_name("tenants_ownership", cases, NULL, NULL);
}
