/* What breaks an epoch, and what every rank is then told. */
#include "tests/service/member.h"

/* Both an operation that was waiting and a later one fail with the epoch's cause. */
static void assert_broken(struct request waiting, struct member *member, const char *cause) {
    assert_error(reply_to(waiting), "%s", cause);
    struct request later = post_sum(member, 1);
    assert_error(reply_to(later), "%s", cause);
    assert_int_equal(*later.output, POISON);
}

static void a_rank_that_dies_in_an_operation_is_lost_to_all(void **state) {
    struct member *members[3];
    join_all(members, 3);
    struct request waiting = post_sum(members[0], 1);
    assert_waits_for(post_sum(members[1], 2), "[2]");
    hang_up(members[1]->wire);
    assert_result(group_info(members[0]->wire), "{'broken': true, 'error': {}}");
    assert_broken(waiting, members[2],
                  "{'kind': 'peer_lost', 'ranks': [1], 'epoch': 1, 'written': false}");
}

static void a_rank_that_dies_while_awaited_is_lost_at_once(void **state) {
    struct member *survivor = join(2, 0), *victim = join(2, 1);
    struct request waiting = post_sum(survivor, 1);
    assert_waits_for(waiting, "[1]");
    hang_up(victim->wire);
    json_t *reply = reply_to(waiting);
    assert_error(reply, "{'kind': 'peer_lost', 'ranks': [1], 'epoch': 1}");
    assert_mentions(reply, "rank 1");
}

static void leaving_with_unfinished_operations_ends_them_and_breaks_the_epoch(void **state) {
    struct member *members[3];
    join_all(members, 3);
    struct request unrelated = post_recv(members[1], 2, 0), own = post_send(members[0], 1, 0, 1);
    struct request leaving = post(members[0]->wire, "group.leave", "{'group': 'g'}");
    assert_matches(next_line(own.wire), "{'id': %" PRId64 ", 'error': {}}", own.id);
    assert_ok(reply_to(leaving));
    assert_broken(unrelated, members[2], "{'kind': 'peer_lost', 'ranks': [0], 'epoch': 1}");
}

static void assert_epoch_lasts_until_rank_0_is_needed(struct member **members) {
    struct request sent = post_send(members[1], 2, 0, 42);
    assert_delivers(post_recv(members[2], 1, 0), 42);
    assert_ok(reply_to(sent));

    struct request unrelated = post_recv(members[2], 1, 0);
    assert_waits_for(unrelated, "[1]");
    assert_error(reply_to(post_recv(members[1], 0, 0)), "{'kind': 'peer_lost', 'ranks': [0]}");
    assert_broken(unrelated, members[2], "{'kind': 'peer_lost', 'ranks': [0], 'epoch': 1}");
}

static void an_idle_rank_that_leaves_breaks_nothing_until_it_is_needed(void **state) {
    struct member *members[3];
    join_all(members, 3);
    leave(members[0]);
    assert_result(group_info(members[1]->wire), "{'broken': false}");
    assert_epoch_lasts_until_rank_0_is_needed(members);
}

static void an_idle_rank_that_dies_breaks_nothing_until_it_is_needed(void **state) {
    struct member *members[3];
    join_all(members, 3);
    hang_up(members[0]->wire);
    assert_epoch_lasts_until_rank_0_is_needed(members);
}

static void an_idle_rank_that_moves_on_breaks_nothing_until_it_is_needed(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_result(recover(members[0]), "{'epoch': 2}");
    assert_epoch_lasts_until_rank_0_is_needed(members);
}

static void a_missed_deadline_names_the_ranks_that_did_not_come(void **state) {
    enum {
        DEADLINE_MS = 100
    };
    struct member *hasty = join(4, 0), *idle = join(4, 1), *patient = join(4, 2);
    struct request waiting = post_barrier(patient);
    assert_waits_for(waiting, "[0, 1, 3]");
    int64_t start = now_ms();
    json_t *reply = call(hasty->wire, "barrier", "{'group': 'g', 'timeout_ms': %d}", DEADLINE_MS);
    assert_in_range(now_ms() - start, DEADLINE_MS - 1, PATIENCE_MS);

    const char *cause = "{'kind': 'timeout', 'ranks': [1, 3], 'epoch': 1, 'written': false}";
    assert_error(reply, "%s", cause);
    assert_mentions(reply, "barrier");
    assert_broken(waiting, idle, cause);
}

static void a_transfer_s_deadline_names_only_its_peer(void **state) {
    assert_error(call(join(3, 0)->wire, "recv",
                      "{'group': 'g', 'count': 0, 'dtype': 'int8', 'peer': 2, 'timeout_ms': 1}"),
                 "{'kind': 'timeout', 'ranks': [2]}");
}

static void a_bundle_s_deadline_holds_for_its_operations(void **state) {
    assert_error(
        call(join(2, 0)->wire, "bundle",
             "{'ops': [{'method': 'barrier', 'params': {'group': 'g'}}], 'timeout_ms': 1}"),
        "{'kind': 'timeout', 'ranks': [1]}");
}

static void a_deadline_that_was_met_is_forgotten(void **state) {
    struct member *members[2];
    join_all(members, 2);
    assert_waits_for(post_barrier(members[0]), "[1]");
    assert_ok(call(members[1]->wire, "barrier", "{'group': 'g', 'timeout_ms': %d}", SILENCE_MS));
    sleep_ms(2 * SILENCE_MS);
    assert_all_pair(members, 2);
}

static void the_longest_deadline_does_not_wrap_around(void **state) {
    struct wire *wire = join(2, 0)->wire;
    post(wire, "barrier", "{'group': 'g', 'timeout_ms': %" PRId64 "}", INT64_MAX);
    /* Refusing it is as good as waiting. */
    assert_string_not_equal(reply_kind(keep(wire_next(wire, SILENCE_MS))), "timeout");
}

struct reduction {
    const char *method, *count, *dtype, *op, *root;
};

static struct request post_reduction(struct member *member, const struct reduction *reduction) {
    struct region input = region_new(member, 64, 1), output = region_new(member, 64, POISON);
    struct request request =
        post(member->wire, reduction->method,
             "{'group': 'g', 'send': %s, 'recv': %s, 'count': %s, 'dtype': '%s', 'op': '%s' %s}",
             input.json, output.json, reduction->count, reduction->dtype, reduction->op,
             reduction->root ? text(", 'root': %s", reduction->root) : "");
    request.output = output.words;
    return request;
}

static void a_mismatch_names_the_odd_rank_and_both_values_and_writes_nothing(void **state) {
    static const struct reduction usual = {"reduce", "17", "int64", "sum", "0"};
    static const struct {
        struct reduction odd;
        const char *mentions[3];
    } mismatches[] = {
        {{"all_reduce", "17", "int64", "sum"}, {"all_reduce"}},
        {{"reduce", "23", "int64", "sum", "0"}, {"count", "17", "23"}},
        {{"reduce", "17", "float64", "sum", "0"}, {"dtype", "int64", "float64"}},
        {{"reduce", "17", "int64", "max", "0"}, {"op", "sum", "max"}},
        {{"reduce", "17", "int64", "sum", "2"}, {"root", "0", "2"}},
    };
    struct member *members[3];
    join_all(members, 3);
    for (size_t i = 0; i < ARRAY_LENGTH(mismatches); i++) {
        size_t odd_rank = i % 3;
        struct request requests[3];
        for (size_t rank = 0; rank < 3; rank++)
            requests[rank] =
                post_reduction(members[rank], rank == odd_rank ? &mismatches[i].odd : &usual);
        for (size_t rank = 0; rank < 3; rank++) {
            json_t *reply = reply_to(requests[rank]);
            assert_error(reply,
                         "{'kind': 'mismatch', 'ranks': [%zu], 'epoch': %zu, 'written': false}",
                         odd_rank, i + 1);
            for (size_t k = 0; k < 3 && mismatches[i].mentions[k]; k++)
                assert_mentions(reply, mismatches[i].mentions[k]);
            assert_int_equal(*requests[rank].output, POISON);
            assert_ok(recover(members[rank]));
        }
    }
}

static void a_mismatch_without_a_majority_names_all(void **state) {
    struct member *members[4];
    join_all(members, 4);
    struct request waiting = post_sum(members[0], 1);
    post_sum(members[1], 1);
    post_barrier(members[2]);
    post_barrier(members[3]);
    assert_broken(waiting, members[3], "{'kind': 'mismatch', 'ranks': [0, 1, 2, 3]}");
}

static void a_send_and_its_receive_must_agree(void **state) {
    struct member *sender = join(3, 0), *receiver = join(3, 2);
    post(sender->wire, "send",
         "{'group': 'g', 'send': %s, 'count': 2, 'dtype': 'int64', 'peer': 2}",
         region_new(sender, 2, 5).json);
    struct request received = post_recv(receiver, 0, 0);
    assert_broken(received, sender, "{'kind': 'mismatch', 'ranks': [0, 2]}");
    assert_int_equal(*received.output, POISON);
}

static void ranks_of_different_jobs_never_pair(void **state) {
    struct request ours = post_sum(join_with(3, 0, ", 'job': 'monday'"), 1);
    post_sum(join_with(3, 1, ", 'job': 'tuesday'"), 2);
    post_sum(join_with(3, 2, ", 'job': 'monday'"), 4);
    json_t *reply = reply_to(ours);
    assert_error(reply, "{'kind': 'mismatch', 'ranks': [1]}");
    assert_mentions(reply, "monday");
    assert_mentions(reply, "tuesday");
    assert_int_equal(*ours.output, POISON);
}

static void ranks_of_different_jobs_exchange_no_messages(void **state) {
    post_send(join_with(2, 0, ", 'job': 'monday'"), 1, 0, 42);
    struct request received = post_recv(join_with(2, 1, ", 'job': 'tuesday'"), 0, 0);
    assert_kind(reply_to(received), "mismatch");
    assert_int_equal(*received.output, POISON);
}

static void an_abort_tells_every_rank_who_and_why(void **state) {
    struct member *waiter = join(2, 0), *aborter = join(2, 1);
    struct request waiting = post_barrier(waiter);
    assert_ok(call(aborter->wire, "group.abort", "{'group': 'g', 'reason': 'the loss is NaN'}"));
    assert_broken(waiting, aborter, "{'kind': 'aborted', 'ranks': [1], 'epoch': 1}");
    assert_mentions(reply_to(post_barrier(waiter)), "the loss is NaN");
}

static void an_abort_may_report_a_client_s_own_refusal(void **state) {
    struct request waiting = post_barrier(join(2, 0));
    assert_ok(call(join(2, 1)->wire, "group.abort", "{'group': 'g', 'kind': 'invalid'}"));
    assert_error(reply_to(waiting), "{'kind': 'invalid', 'ranks': [1]}");
}

static void a_seat_s_abort_spares_other_epochs(void **state) {
    struct member *ahead = join(2, 0), *behind = join(2, 1);
    assert_ok(recover(ahead));
    struct request waiting = post_barrier(ahead);
    assert_ok(call(behind->wire, "group.abort", "{'group': 'g'}"));
    assert_waits_for(waiting, "[1]");
}

static void an_outsider_s_abort_breaks_every_epoch(void **state) {
    struct member *ahead = join(2, 0), *behind = join(2, 1);
    assert_ok(recover(ahead));
    struct request waiting = post_barrier(ahead);
    assert_ok(call(connection(), "group.abort", "{'group': 'g'}"));
    assert_error(reply_to(waiting), "{'kind': 'aborted', 'epoch': 2}");
    assert_error(reply_to(post_barrier(behind)), "{'kind': 'aborted', 'epoch': 1}");
    assert_result(recover(behind), "{'epoch': 3}");
}

static void an_outsider_s_abort_is_the_cause_however_the_ranks_are_spread(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_ok(recover(members[2]));
    assert_result(recover(members[2]), "{'epoch': 3}");
    assert_result(recover(members[1]), "{'epoch': 2}");
    leave(members[0]);
    struct request waiting = post_recv(members[1], 0, 0);
    assert_waits_for(waiting, "[0]");
    assert_ok(call(connection(), "group.abort", "{'group': 'g'}"));
    assert_error(reply_to(waiting), "{'kind': 'aborted', 'epoch': 2}");
}

static void an_outsider_s_abort_also_breaks_an_epoch_that_nobody_is_in(void **state) {
    struct member *ahead = join(2, 0), *behind = join(2, 1);
    assert_result(recover(ahead), "{'epoch': 2}");
    leave(ahead);
    assert_ok(call(connection(), "group.abort", "{'group': 'g'}"));
    assert_result(group_info(behind->wire), "{'epoch': 2, 'broken': true}");
    assert_result(recover(behind), "{'epoch': 3}");
}

static void the_first_cause_stays(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_kind(call(members[0]->wire, "barrier", "{'group': 'g', 'timeout_ms': 1}"), "timeout");
    assert_ok(call(members[1]->wire, "group.abort", "{'group': 'g'}"));
    hang_up(members[2]->wire);
    assert_error(reply_to(post_barrier(members[1])), "{'kind': 'timeout', 'ranks': [1, 2]}");
}

static void a_bundle_reports_its_first_failure_once_all_of_it_has_ended(void **state) {
    struct member *bundler = join(2, 0), *peer = join(2, 1);
    assert_ok(call(bundler->wire, "group.join", "{'group': 'h', 'size': 2}"));
    assert_ok(call(peer->wire, "group.join", "{'group': 'h', 'size': 2}"));
    struct request bundle = post(bundler->wire, "bundle",
                                 "{'ops': [{'method': 'barrier', 'params': {'group': 'h'}},"
                                 " {'method': 'barrier', 'params': {'group': 'g'}}]}");
    assert_waits_for(bundle, "[1]");
    assert_ok(call(peer->wire, "group.abort", "{'group': 'g'}"));
    assert_silent(bundler->wire);
    assert_ok(call(peer->wire, "barrier", "{'group': 'h'}"));
    assert_error(reply_to(bundle), "{'kind': 'aborted', 'ranks': [1]}");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_rank_that_dies_in_an_operation_is_lost_to_all),
        CASE(a_rank_that_dies_while_awaited_is_lost_at_once),
        CASE(leaving_with_unfinished_operations_ends_them_and_breaks_the_epoch),
        CASE(an_idle_rank_that_leaves_breaks_nothing_until_it_is_needed),
        CASE(an_idle_rank_that_dies_breaks_nothing_until_it_is_needed),
        CASE(an_idle_rank_that_moves_on_breaks_nothing_until_it_is_needed),
        CASE(a_missed_deadline_names_the_ranks_that_did_not_come),
        CASE(a_transfer_s_deadline_names_only_its_peer),
        CASE(a_bundle_s_deadline_holds_for_its_operations),
        CASE(a_deadline_that_was_met_is_forgotten),
        CASE(the_longest_deadline_does_not_wrap_around),
        CASE(a_mismatch_names_the_odd_rank_and_both_values_and_writes_nothing),
        CASE(a_mismatch_without_a_majority_names_all),
        CASE(a_send_and_its_receive_must_agree),
        CASE(ranks_of_different_jobs_never_pair),
        CASE(ranks_of_different_jobs_exchange_no_messages),
        CASE(an_abort_tells_every_rank_who_and_why),
        CASE(an_abort_may_report_a_client_s_own_refusal),
        CASE(a_seat_s_abort_spares_other_epochs),
        CASE(an_outsider_s_abort_breaks_every_epoch),
        CASE(an_outsider_s_abort_is_the_cause_however_the_ranks_are_spread),
        CASE(an_outsider_s_abort_also_breaks_an_epoch_that_nobody_is_in),
        CASE(the_first_cause_stays),
        CASE(a_bundle_reports_its_first_failure_once_all_of_it_has_ended),
    };
    return cmocka_run_group_tests_name("failures", cases, NULL, NULL);
}
