/* Which epoch a seat enters, and so who pairs with whom after a failure or a change of job. */
#include "tests/service/member.h"

static void abort_epoch(struct member *member) {
    assert_ok(call(member->wire, "group.abort", "{'group': 'g'}"));
}

static void recovery_waits_for_nobody(void **state) {
    struct member *quick = join(2, 0), *slow = join(2, 1);
    abort_epoch(quick);
    assert_result(recover(quick), "{'epoch': 2}");
    struct request sum = post_sum(quick, 1);
    assert_waits_for(sum, "[1]");

    assert_error(reply_to(post_sum(slow, 100)), "{'kind': 'aborted', 'epoch': 1}");
    assert_result(recover(slow), "{'epoch': 2}");
    assert_delivers(post_sum(slow, 2), 3);
    assert_delivers(sum, 3);
    assert_result(group_info(slow->wire), "{'epoch': 2, 'broken': false, 'error': null}");
}

static void a_replacement_meets_the_survivors_once_they_have_recovered(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_waits_for(post_sum(members[2], 100), "[0, 1]");
    hang_up(members[2]->wire);
    members[2] = join(3, 2);
    assert_int_equal(members[2]->epoch, 2);
    for (int rank = 0; rank < 2; rank++) {
        assert_error(reply_to(post_sum(members[rank], 100)), "{'kind': 'peer_lost', 'ranks': [2]}");
        assert_result(recover(members[rank]), "{'epoch': 2}");
    }
    assert_all_pair(members, 3);
}

static void survivors_that_recover_first_wait_for_the_replacement(void **state) {
    struct member *survivor = join(2, 0);
    hang_up(join(2, 1)->wire);
    assert_kind(reply_to(post_barrier(survivor)), "peer_lost");
    assert_ok(recover(survivor));
    struct request sum = post_sum(survivor, 1);
    assert_waits_for(sum, "[1]");
    assert_delivers(post_sum(join(2, 1), 2), 3);
    assert_delivers(sum, 3);
}

static void no_survivor_pairs_with_a_newcomer_unawares(void **state) {
    struct member *survivor = join(2, 0);
    hang_up(join(2, 1)->wire);
    struct request newcomers = post_sum(join(2, 1), 2);
    assert_waits_for(newcomers, "[0]");
    assert_error(reply_to(post_sum(survivor, 100)), "{'kind': 'peer_lost', 'ranks': [1]}");
    assert_ok(recover(survivor));
    assert_delivers(post_sum(survivor, 1), 3);
    assert_delivers(newcomers, 3);
}

static void a_laggard_skips_the_epochs_that_broke_without_it(void **state) {
    struct member *members[3] = {join(3, 0), join(3, 1)};
    for (int epoch = 2; epoch <= 4; epoch++) {
        abort_epoch(members[0]);
        assert_result(recover(members[0]), "{'epoch': %d}", epoch);
    }
    assert_error(reply_to(post_barrier(members[1])), "{'kind': 'aborted', 'epoch': 1}");
    assert_result(recover(members[1]), "{'epoch': 4}");
    members[2] = join(3, 2);
    assert_int_equal(members[2]->epoch, 4);
    assert_all_pair(members, 3);
}

static void a_rank_that_is_bound_to_skip_an_epoch_is_lost_to_it(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_result(recover(members[1]), "{'epoch': 2}");
    struct request waiting = post_recv(members[1], 0, 0);
    assert_ok(recover(members[2]));
    assert_result(recover(members[2]), "{'epoch': 3}");
    assert_waits_for(waiting, "[0]");
    abort_epoch(members[2]);
    assert_error(reply_to(waiting), "{'kind': 'peer_lost', 'ranks': [0], 'epoch': 2}");
}

static void recovering_with_unfinished_operations_fails_them_and_breaks_the_epoch(void **state) {
    struct member *members[3];
    join_all(members, 3);
    struct request unrelated = post_recv(members[1], 2, 0), own = post_send(members[0], 1, 0, 1);
    assert_result(recover(members[0]), "{'epoch': 2, 'completed': 0}");
    assert_error(reply_to(own), "{'ranks': [0], 'epoch': 1}");
    assert_error(reply_to(unrelated), "{'ranks': [0], 'epoch': 1}");
}

static void an_operation_sent_behind_a_recovery_belongs_to_the_new_epoch(void **state) {
    struct member *members[2];
    join_all(members, 2);
    post_sum(members[0], 100);
    for (int rank = 0; rank < 2; rank++)
        post(members[rank]->wire, "group.recover", "{'group': 'g'}");
    assert_all_pair(members, 2);
}

static void recovery_reports_what_the_seat_has_completed_since_it_was_taken(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_all_pair(members, 3);
    struct request sent = post_send(members[0], 1, 0, 42);
    assert_delivers(post_recv(members[1], 0, 0), 42);
    assert_ok(reply_to(sent));
    post_barrier(members[0]);
    abort_epoch(members[0]);
    assert_result(recover(members[0]), "{'completed': 2}");
    assert_result(recover(members[1]), "{'completed': 2}");
    assert_result(recover(members[2]), "{'completed': 1}");

    assert_all_pair(members, 3);
    assert_result(recover(members[0]), "{'completed': 3}");
    leave(members[1]);
    assert_result(recover(join(3, 1)), "{'completed': 0}");
}

static void a_job_takes_seats_over_one_at_a_time(void **state) {
    struct member *old[3];
    join_all(old, 3);
    leave(old[0]);
    struct request first = post_sum(join(3, 0), 1);

    post_send(old[1], 2, 0, 42);
    assert_delivers(post_recv(old[2], 1, 0), 42);
    leave(old[2]);
    struct request second = post_sum(join(3, 2), 2);
    assert_waits_for(second, "[1]");

    hang_up(old[1]->wire);
    assert_delivers(post_sum(join(3, 1), 4), 7);
    assert_delivers(first, 7);
    assert_delivers(second, 7);
}

static void jobs_follow_each_other_without_recovering(void **state) {
    for (int epoch = 1; epoch <= 3; epoch++) {
        struct member *members[2];
        join_all(members, 2);
        assert_all_pair(members, 2);
        for (int rank = 0; rank < 2; rank++) {
            assert_int_equal(members[rank]->epoch, epoch);
            leave(members[rank]);
        }
    }
}

static void assert_next_job_starts_in(int epoch) {
    struct member *members[2];
    join_all(members, 2);
    assert_int_equal(members[0]->epoch, epoch);
    assert_int_equal(members[1]->epoch, epoch);
    assert_all_pair(members, 2);
}

static void emptying_after_a_recovery_levels_the_seats(void **state) {
    struct member *ahead = join(2, 0), *behind = join(2, 1);
    assert_ok(recover(ahead));
    assert_result(recover(ahead), "{'epoch': 3}");
    leave(ahead);
    leave(behind);
    assert_next_job_starts_in(4);
}

static void emptying_after_a_break_levels_the_seats(void **state) {
    struct member *survivor = join(2, 0);
    hang_up(join(2, 1)->wire);
    struct member *replacement = join(2, 1);
    assert_kind(reply_to(post_barrier(survivor)), "peer_lost");
    hang_up(survivor->wire);
    hang_up(replacement->wire);
    assert_next_job_starts_in(3);
}

static void emptying_without_a_break_or_a_recovery_levels_nothing(void **state) {
    leave(join(2, 0));
    struct member *late = join(2, 1);
    assert_int_equal(late->epoch, 1);
    assert_error(reply_to(post_barrier(late)), "{'kind': 'peer_lost', 'ranks': [0]}");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(recovery_waits_for_nobody),
        CASE(a_replacement_meets_the_survivors_once_they_have_recovered),
        CASE(survivors_that_recover_first_wait_for_the_replacement),
        CASE(no_survivor_pairs_with_a_newcomer_unawares),
        CASE(a_laggard_skips_the_epochs_that_broke_without_it),
        CASE(a_rank_that_is_bound_to_skip_an_epoch_is_lost_to_it),
        CASE(recovering_with_unfinished_operations_fails_them_and_breaks_the_epoch),
        CASE(an_operation_sent_behind_a_recovery_belongs_to_the_new_epoch),
        CASE(recovery_reports_what_the_seat_has_completed_since_it_was_taken),
        CASE(a_job_takes_seats_over_one_at_a_time),
        CASE(jobs_follow_each_other_without_recovering),
        CASE(emptying_after_a_recovery_levels_the_seats),
        CASE(emptying_after_a_break_levels_the_seats),
        CASE(emptying_without_a_break_or_a_recovery_levels_nothing),
    };
    return cmocka_run_group_tests_name("recovery", cases, NULL, NULL);
}
