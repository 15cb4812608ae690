/* Groups through libcollclient. One process holds all the ranks. */
#include <pthread.h>
#include <string.h>

#include "tests/service/library.h"

enum {
    MAX_RANKS = 5
};

/* The handles are the seats of one group, in this order. */
static void assert_ranks_are(coll_group *const *groups, int size) {
    static const int32_t inputs[MAX_RANKS] = {10, 11, 12, 13, 14};
    int32_t(*outputs)[MAX_RANKS] = defer(free, calloc(size, sizeof *outputs));
    for (int rank = 0; rank < size; rank++) {
        assert_int_equal(coll_group_rank(groups[rank]), rank);
        assert_int_equal(coll_group_size(groups[rank]), size);
        assert_succeeds(
            coll_all_gather(groups[rank], &inputs[rank], outputs[rank], 1, COLL_INT32, NULL, NULL));
    }
    for (int rank = 0; rank < size; rank++) {
        assert_succeeds(coll_group_wait(groups[rank]));
        assert_memory_equal(outputs[rank], inputs, size * sizeof *inputs);
    }
}

static void assert_parent_ranks(const coll_group *group, int first, int second) {
    assert_int_equal(coll_group_size(group), 2);
    assert_non_null(coll_group_parent_ranks(group));
    assert_memory_equal(coll_group_parent_ranks(group), ((int[]){first, second}), 2 * sizeof(int));
}

static void assert_blames(int rank, uint64_t epoch) {
    const coll_failure *failure = coll_last_failure();
    assert_int_equal(failure->n_ranks, 1);
    assert_int_equal(failure->ranks[0], rank);
    assert_int_equal(failure->epoch, epoch);
    assert_false(failure->written);
}

static void a_handle_describes_its_seat(void **state) {
    coll_group *group;
    assert_succeeds(coll_group_join(client_new(), "g", 2, 3, NULL, &group));
    assert_string_equal(coll_group_name(group), "g");
    assert_int_equal(coll_group_rank(group), 2);
    assert_int_equal(coll_group_size(group), 3);
    assert_int_equal(coll_group_local_rank(group), 2);
    assert_int_equal(coll_group_epoch(group), 1);
    assert_int_equal(coll_group_completed(group), 0);
    assert_null(coll_group_parent_ranks(group));
}

static void a_taken_seat_or_another_size_exists(void **state) {
    coll_client *client = client_new();
    coll_group *group = NULL;
    seat(client, 0, 2);
    assert_status(coll_group_join(client, "g", 0, 2, NULL, &group), COLL_EXISTS);
    assert_status(coll_group_join(client, "g", 1, 3, NULL, &group), COLL_EXISTS);
    assert_status(coll_group_create(client, "g", 2, NULL, 0), COLL_EXISTS);
    assert_null(group);
}

static void an_unknown_name_is_not_found(void **state) {
    coll_client *client = client_new();
    coll_group *group;
    assert_status(coll_group_join(client, "nowhere", 0, 0, NULL, &group), COLL_NOT_FOUND);
    assert_status(coll_group_destroy(client, "nowhere"), COLL_NOT_FOUND);
    assert_contains(coll_last_error(), "nowhere");
    assert_status(coll_group_create(client, "g", 2, (const char *[]){"z"}, 1), COLL_NOT_FOUND);
}

static void assert_free_seats_fill_in_order(coll_client *client) {
    coll_group *groups[3];
    groups[1] = seat(client, 1, 0);
    groups[0] = seat(client, COLL_ANY_RANK, 0);
    groups[2] = seat(client, COLL_ANY_RANK, 0);
    assert_ranks_are(groups, 3);
}

static void members_fill_a_group_that_was_created_for_them(void **state) {
    coll_client *client = client_new();
    assert_succeeds(coll_group_create(client, "g", 3, NULL, 0));
    assert_free_seats_fill_in_order(client);
}

static void members_fill_a_group_that_the_configuration_declares(void **state) {
    restart_with(text("{'gpus': [], 'groups': [{'group': 'g', 'size': 3}]}"));
    assert_free_seats_fill_in_order(client_new());
}

static void worker_names_are_unique_and_can_be_looked_up_both_ways(void **state) {
    coll_client *client = client_new();
    coll_join_options named = {.size = sizeof named, .worker = "trainer"};
    coll_group *asker = seat(client, 0, 3), *twin;
    seat_with(client, 2, 3, named);
    assert_status(coll_group_join(client, "g", 1, 3, &named, &twin), COLL_EXISTS);

    int rank = -1;
    char *worker = NULL;
    assert_succeeds(coll_group_rank_of(asker, "trainer", &rank));
    assert_int_equal(rank, 2);
    assert_succeeds(coll_group_worker_of(asker, 2, &worker));
    assert_string_equal(defer(free, worker), "trainer");
    assert_status(coll_group_rank_of(asker, "server", &rank), COLL_NOT_FOUND);
    assert_status(coll_group_worker_of(asker, 0, &worker), COLL_NOT_FOUND);
}

static void destroying_a_group_aborts_its_operations(void **state) {
    coll_client *client = client_new();
    coll_group *groups[2];
    seat_all(client, groups, 2);
    assert_succeeds(coll_barrier(groups[0], NULL));
    assert_succeeds(coll_group_destroy(client_new(), "g"));
    assert_status(coll_group_wait(groups[0]), COLL_ABORTED);
    assert_status(barrier(groups[1]), COLL_ABORTED);
    assert_succeeds(coll_group_leave(groups[0]));
    assert_succeeds(coll_group_leave(groups[1]));
    assert_int_equal(daemon_number(colld, "groups"), 1);
}

static void a_stale_handle_does_not_act_for_the_next_group_of_its_name(void **state) {
    coll_client *client = client_new();
    coll_group *stale = seat(client, 0, 1);
    assert_succeeds(coll_group_destroy(client, "g"));
    coll_group *fresh = seat(client, 0, 1);
    assert_status(barrier(stale), COLL_ABORTED);
    coll_group_leave(stale);
    assert_ranks_are(&fresh, 1);
}

static void a_stale_handle_of_another_rank_disturbs_nothing(void **state) {
    coll_client *client = client_new();
    coll_group *stale = seat(client, 0, 2), *other, *child;
    assert_succeeds(coll_group_join(client, "other", 0, 1, NULL, &other));
    assert_succeeds(coll_group_destroy(client, "g"));
    coll_group *fresh = seat(client, 1, 2);
    assert_status(barrier(stale), COLL_ABORTED);
    assert_succeeds(barrier(other));

    coll_group *successor = seat(client, 0, 2);
    assert_status(coll_group_subgroup(stale, "sub", (int[]){0}, 1, &child), COLL_NOT_FOUND);
    assert_succeeds(coll_group_leave(stale));
    assert_ranks_are((coll_group *[]){successor, fresh}, 2);
}

static void a_failure_stays_until_recovery_and_a_replacement_then_pairs(void **state) {
    coll_client *client = client_new();
    coll_group *groups[2];
    seat_all(client, groups, 2);
    assert_ranks_are(groups, 2);
    assert_succeeds(coll_group_leave(groups[1]));
    assert_status(barrier(groups[0]), COLL_PEER_LOST);
    assert_blames(1, 1);
    assert_status(coll_group_wait(groups[0]), COLL_PEER_LOST);
    assert_status(coll_barrier(groups[0], NULL), COLL_PEER_LOST);

    assert_succeeds(coll_group_recover(groups[0]));
    assert_int_equal(coll_group_epoch(groups[0]), 2);
    assert_int_equal(coll_group_completed(groups[0]), 1);
    groups[1] = seat(client, 1, 2);
    assert_ranks_are(groups, 2);
}

static void an_abort_reaches_every_rank(void **state) {
    coll_group *waiter = seat(client_new(), 0, 2), *aborter = seat(client_new(), 1, 2);
    assert_succeeds(coll_barrier(waiter, NULL));
    assert_succeeds(coll_group_abort(aborter));
    assert_status(coll_group_wait(waiter), COLL_ABORTED);
    assert_blames(1, 1);
    assert_status(barrier(aborter), COLL_ABORTED);
}

static void an_idle_seat_reports_its_own_abort_as_the_others_do(void **state) {
    coll_group *peer = seat(client_new(), 0, 2), *aborter = seat(client_new(), 1, 2);
    assert_succeeds(coll_group_abort(aborter));
    assert_status(barrier(peer), COLL_ABORTED);
    const char *message = text("%s", coll_last_error());
    assert_status(coll_group_wait(aborter), COLL_ABORTED);
    assert_string_equal(coll_last_error(), message);
    assert_blames(1, 1);
    assert_succeeds(coll_group_recover(aborter));
    assert_succeeds(coll_group_wait(aborter));
}

static const char *repeated(char letter, size_t n) {
    return memset(defer(free, calloc(1, n + 1)), letter, n);
}

static void a_request_that_colld_could_not_read_breaks_nothing(void **state) {
    coll_client *client = client_new();
    coll_group *group = seat(client, 0, 1);
    assert_status(coll_group_destroy(client, repeated('x', 4 * MiB)), COLL_LIMIT);
    for (size_t n = JSON_PARSER_MAX_DEPTH - 3; n <= JSON_PARSER_MAX_DEPTH; n++) {
        const char *params = text("{'a': %s%s}", repeated('[', n), repeated(']', n));
        assert_status(coll_call(client, "status", params, NULL), COLL_INVALID);
    }
    assert_succeeds(barrier(group));
}

static void disconnecting_discards_the_open_bundle(void **state) {
    coll_client *client;
    assert_succeeds(coll_connect(colld->socket, &client));
    assert_succeeds(coll_bundle_begin(client));
    assert_succeeds(coll_barrier(seat(client, 0, 1), NULL));
    coll_disconnect(client);

    client = client_new();
    assert_succeeds(barrier(seat(client, 0, 1)));
    assert_status(coll_bundle_end(client, NULL), COLL_INVALID);
}

static void a_call_that_the_library_refuses_breaks_the_epoch(void **state) {
    coll_group *careless = seat(client_new(), 0, 2), *peer = seat(client_new(), 1, 2);
    assert_status(coll_all_reduce(careless, NULL, NULL, 1, COLL_INT32, COLL_SUM, NULL, NULL),
                  COLL_INVALID);
    assert_status(barrier(peer), COLL_INVALID);
    assert_blames(0, 1);
}

static void the_deadline_comes_from_the_options_or_a_later_call(void **state) {
    coll_group *group = seat_with(client_new(), 0, 2, (coll_join_options){.timeout_ms = 1});
    assert_status(barrier(group), COLL_TIMEOUT);
    assert_blames(1, 1);
    assert_succeeds(coll_group_recover(group));

    coll_request *request;
    coll_group_set_timeout(group, 0);
    assert_succeeds(coll_barrier(group, &request));
    assert_status(coll_request_wait(request, SILENCE_MS), COLL_PENDING);
    coll_request_free(request);
}

static void job_labels_keep_ranks_apart(void **state) {
    coll_client *client = client_new();
    assert_succeeds(coll_barrier(seat_with(client, 0, 2, (coll_join_options){.job = "a"}), NULL));
    assert_status(barrier(seat_with(client, 1, 2, (coll_join_options){.job = "b"})), COLL_MISMATCH);
}

static void a_subgroup_ranks_its_members_in_the_order_listed(void **state) {
    coll_group *groups[3], *children[3];
    seat_all(client_new(), groups, 3);
    for (int rank = 0; rank < 3; rank++) {
        children[rank] = groups[rank];
        assert_succeeds(
            coll_group_subgroup(groups[rank], "sub", (int[]){2, 0}, 2, &children[rank]));
    }
    assert_null(children[1]);
    assert_string_equal(coll_group_name(children[0]), "sub");
    assert_parent_ranks(children[0], 2, 0);
    assert_ranks_are((coll_group *[]){children[2], children[0]}, 2);
    assert_ranks_are(groups, 3);
}

static void a_subgroup_has_the_options_of_its_parent(void **state) {
    coll_join_options options = {.worker = "w", .timeout_ms = 1};
    coll_group *parent = seat_with(client_new(), 0, 2, options), *child;
    assert_succeeds(coll_group_subgroup(parent, "sub", (int[]){1, 0}, 2, &child));
    int rank = -1;
    assert_succeeds(coll_group_rank_of(child, "w", &rank));
    assert_int_equal(rank, 1);
    assert_status(barrier(child), COLL_TIMEOUT);
}

static void survivors_shrink_a_broken_group(void **state) {
    coll_group *groups[4], *children[3];
    seat_all(client_new(), groups, 4);
    assert_succeeds(coll_group_leave(groups[3]));
    for (int rank = 0; rank < 3; rank++) {
        assert_status(barrier(groups[rank]), COLL_PEER_LOST);
        children[rank] = groups[rank];
        assert_succeeds(coll_group_shrink(groups[rank], "rest", (int[]){1}, 1, &children[rank]));
    }
    assert_null(children[1]);
    assert_parent_ranks(children[2], 0, 2);
    assert_ranks_are((coll_group *[]){children[0], children[2]}, 2);
}

struct splitter {
    int color, key;
    coll_group *parent, *child;
    coll_status status;
    pthread_t thread;
};

static void *split(void *argument) {
    struct splitter *self = argument;
    self->status = coll_group_split(self->parent, "part", self->color, self->key, &self->child);
    return NULL;
}

static void threads_of_one_client_split_by_colour_and_key(void **state) {
    struct splitter ranks[MAX_RANKS] = {{7, 5}, {0, 0}, {7, -5}, {0, 0}, {COLL_NO_COLOR, 0}};
    coll_client *client = client_new();
    for (int rank = 0; rank < MAX_RANKS; rank++)
        ranks[rank].child = ranks[rank].parent = seat(client, rank, MAX_RANKS);
    for (int rank = 0; rank < MAX_RANKS; rank++)
        assert_int_equal(pthread_create(&ranks[rank].thread, NULL, split, &ranks[rank]), 0);
    for (int rank = 0; rank < MAX_RANKS; rank++)
        pthread_join(ranks[rank].thread, NULL);
    for (int rank = 0; rank < MAX_RANKS; rank++)
        assert_succeeds(ranks[rank].status);

    assert_null(ranks[4].child);
    assert_string_equal(coll_group_name(ranks[0].child), "part/7");
    assert_parent_ranks(ranks[0].child, 2, 0);
    assert_parent_ranks(ranks[1].child, 1, 3);
    assert_ranks_are((coll_group *[]){ranks[2].child, ranks[0].child}, 2);
    assert_ranks_are((coll_group *[]){ranks[1].child, ranks[3].child}, 2);
}

static void a_seat_has_one_order_over_new_and_repeated_operations(void **state) {
    enum {
        N_OPERATIONS = 60
    };
    coll_client *client = client_new();
    coll_group *group = seat(client, 0, 2);
    struct member *peer = join(2, 1);
    void *memory;
    assert_succeeds(coll_alloc(client, (N_OPERATIONS + 1) * sizeof(int64_t), &memory));
    int64_t *words = memory, *inputs[N_OPERATIONS];
    for (int i = 0; i < N_OPERATIONS; i++) {
        inputs[i] = &words[1 + (i % 3 == 2 ? i : 0)];
        *inputs[i] = inputs[i] - words;
    }
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < N_OPERATIONS; i++)
            assert_succeeds(coll_send(group, inputs[i], 1, COLL_INT64, 1, 0, NULL, NULL));
        for (int i = 0; i < N_OPERATIONS; i++)
            assert_delivers(post_recv(peer, 0, 0), *inputs[i]);
        assert_succeeds(coll_group_wait(group));
    }
    assert_int_equal(daemon_number(colld, "operations.from_ring"), 2 * N_OPERATIONS);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_handle_describes_its_seat),
        CASE(a_taken_seat_or_another_size_exists),
        CASE(an_unknown_name_is_not_found),
        CASE(members_fill_a_group_that_was_created_for_them),
        CASE(members_fill_a_group_that_the_configuration_declares),
        CASE(worker_names_are_unique_and_can_be_looked_up_both_ways),
        CASE(destroying_a_group_aborts_its_operations),
        CASE(a_stale_handle_does_not_act_for_the_next_group_of_its_name),
        CASE(a_stale_handle_of_another_rank_disturbs_nothing),
        CASE(a_failure_stays_until_recovery_and_a_replacement_then_pairs),
        CASE(an_abort_reaches_every_rank),
        CASE(an_idle_seat_reports_its_own_abort_as_the_others_do),
        CASE(a_request_that_colld_could_not_read_breaks_nothing),
        CASE(disconnecting_discards_the_open_bundle),
        CASE(a_call_that_the_library_refuses_breaks_the_epoch),
        CASE(the_deadline_comes_from_the_options_or_a_later_call),
        CASE(job_labels_keep_ranks_apart),
        CASE(a_subgroup_ranks_its_members_in_the_order_listed),
        CASE(a_subgroup_has_the_options_of_its_parent),
        CASE(survivors_shrink_a_broken_group),
        CASE(threads_of_one_client_split_by_colour_and_key),
        CASE(a_seat_has_one_order_over_new_and_repeated_operations),
    };
    return cmocka_run_group_tests_name("library_groups", cases, NULL, NULL);
}
