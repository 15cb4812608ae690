/* What libcollclient's waits cover, and what is in place when they return. */
#include <poll.h>
#include <pthread.h>

#include "tests/service/library.h"

enum {
    N_TRIES = 300 /* of a case that depends on which thread comes first */
};

static int32_t *shared_words(coll_client *client) {
    void *memory;
    assert_succeeds(coll_alloc(client, 4 * KiB, &memory));
    return memory;
}

static void finish(coll_request *request) {
    assert_succeeds(coll_request_wait(request, PATIENCE_MS));
    coll_request_free(request);
}

static void a_barrier_delivers_the_earlier_collectives(void **state) {
    coll_client *client = client_new();
    coll_group *group = seat(client, 0, 2), *peer = seat(client_new(), 1, 2);
    int32_t *words = shared_words(client), one = 1, ignored[3];

    for (int i = 0; i < N_TRIES; i++) {
        size_t counts[2] = {0};
        int32_t sum = 0;
        coll_request *request;
        assert_succeeds(
            coll_all_gather_v(group, words, 1, words + 1, 2, counts, COLL_INT32, NULL, NULL));
        assert_succeeds(coll_all_reduce(group, &one, &sum, 1, COLL_INT32, COLL_SUM, NULL, NULL));
        assert_succeeds(coll_barrier(group, &request));
        assert_succeeds(
            coll_all_gather_v(peer, &one, 1, ignored + 1, 2, NULL, COLL_INT32, NULL, NULL));
        assert_succeeds(coll_all_reduce(peer, &one, ignored, 1, COLL_INT32, COLL_SUM, NULL, NULL));
        assert_succeeds(barrier(peer));
        finish(request);
        assert_int_equal(counts[1], 1);
        assert_int_equal(sum, 2);
    }
}

static void a_barrier_does_not_wait_for_a_receive(void **state) {
    coll_client *client = client_new();
    coll_group *group = seat(client, 0, 1);
    coll_request *request;
    assert_succeeds(coll_recv(group, shared_words(client), 1, COLL_INT32, 0, 0, NULL, NULL));
    assert_succeeds(coll_barrier(group, &request));
    finish(request);
}

static void a_descriptor_is_signalled_whichever_thread_reads_the_socket(void **state) {
    coll_client *client = client_new();
    coll_group *groups[2];
    seat_all(client, groups, 2);

    for (int i = 0; i < N_TRIES; i++) {
        struct pollfd finished = {.events = POLLIN};
        coll_request *request;
        bool fails = i % 2;
        assert_succeeds(coll_barrier(groups[0], &request));
        assert_succeeds(coll_request_fd(request, &finished.fd));
        sleep_ms(1);
        assert_succeeds(fails ? coll_group_abort(groups[0]) : coll_barrier(groups[1], NULL));
        assert_succeeds(coll_call(client, "status", NULL, NULL));
        assert_int_equal(poll(&finished, 1, PATIENCE_MS), 1);
        assert_status(coll_request_test(request), fails ? COLL_ABORTED : COLL_OK);
        coll_request_free(request);
        for (int rank = 0; fails && rank < 2; rank++)
            assert_succeeds(coll_group_recover(groups[rank]));
    }
}

static void staged_rounds_go_on_after_the_sender_stops_calling(void **state) {
    enum {
        N_WORDS = 256
    };
    static int32_t input[N_WORDS];
    coll_client *sender = client_new(), *receiver = client_new();
    coll_group *group = seat_with(sender, 0, 2, (coll_join_options){.staging_bytes = 64});
    coll_group *peer = seat(receiver, 1, 2);
    int32_t *output = shared_words(receiver);

    for (int i = 0; i < N_TRIES; i++) {
        assert_succeeds(coll_recv(peer, output, N_WORDS, COLL_INT32, 0, 0, NULL, NULL));
        assert_succeeds(coll_send(group, input, N_WORDS, COLL_INT32, 1, 0, NULL, NULL));
        assert_succeeds(coll_call(sender, "status", NULL, NULL));
        assert_succeeds(coll_group_wait(peer));
    }
}

static void *wait_for_group(void *group) {
    return coll_group_wait(group) == COLL_OK ? group : NULL;
}

static void a_wait_leaves_out_what_is_submitted_after_it(void **state) {
    coll_client *client = client_new();
    coll_group *groups[2];
    int32_t *words = shared_words(client);
    pthread_t waiter;
    void *succeeded;

    seat_all(client, groups, 2);
    assert_succeeds(coll_barrier(groups[0], NULL));
    assert_int_equal(pthread_create(&waiter, NULL, wait_for_group, groups[0]), 0);
    sleep_ms(10 * SILENCE_MS);
    assert_succeeds(coll_recv(groups[0], words, 1, COLL_INT32, 1, 0, NULL, NULL));
    assert_succeeds(barrier(groups[1]));
    pthread_join(waiter, &succeeded);
    assert_non_null(succeeded);
}

static void a_publish_reports_its_version_although_its_bundle_fails(void **state) {
    coll_client *client = client_new();
    coll_group *group = seat_with(client, 0, 1, (coll_join_options){.timeout_ms = SILENCE_MS});
    int32_t *words = shared_words(client);
    coll_value missing = {.name = "missing"};
    coll_sparse beyond = {
        .height = 1, .width = 1, .n_rows = 1, .rows = (int64_t *)words, .values = words + 2};
    uint64_t version = 0, refused = POISON;

    beyond.rows[0] = 1;
    assert_succeeds(coll_bundle_begin(client));
    assert_succeeds(coll_publish(group, "good", words + 3, 1, COLL_INT32, &version, NULL, NULL));
    assert_succeeds(coll_publish_sparse(group, "bad", &beyond, COLL_INT32, &refused, NULL, NULL));
    assert_succeeds(coll_fetch(group, &missing, 1, words + 4, 4, NULL, NULL));
    assert_succeeds(coll_bundle_end(client, NULL));
    assert_status(coll_group_wait(group), COLL_INVALID);
    assert_int_equal(version, 1);
    assert_int_equal(refused, POISON);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_barrier_delivers_the_earlier_collectives),
        CASE(a_barrier_does_not_wait_for_a_receive),
        CASE(a_descriptor_is_signalled_whichever_thread_reads_the_socket),
        CASE(staged_rounds_go_on_after_the_sender_stops_calling),
        CASE(a_wait_leaves_out_what_is_submitted_after_it),
        CASE(a_publish_reports_its_version_although_its_bundle_fails),
    };
    return cmocka_run_group_tests_name("library_waits", cases, NULL, NULL);
}
