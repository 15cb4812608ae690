/* Ranks that fork, stop or wait for each other. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/service/library.h"

/* The ends of a socket pair. Processes that the case forks live until it closes its own. */
enum {
    CASE_END,
    CHILD_END
};
static int leash[2];

static void release_leash(void *unused) {
    close(leash[CASE_END]);
}

/* Returns once the child has run take_seat, which must not assert. */
static pid_t fork_rank(bool (*take_seat)(void)) {
    char byte;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, leash), 0);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(leash[CASE_END]);
        _exit(!take_seat() || write(leash[CHILD_END], "", 1) != 1 ||
              read(leash[CHILD_END], &byte, 1) != 0);
    }
    close(leash[CHILD_END]);
    defer(release_leash, NULL);
    assert_true(pid > 0);
    assert_int_equal(read(leash[CASE_END], &byte, 1), 1);
    return pid;
}

static void kill_rank(pid_t pid) {
    assert_int_equal(kill(pid, SIGKILL), 0);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
}

static bool join_bare(void) {
    struct wire *wire = wire_connect(colld->socket);
    return wire &&
           json_at(wire_call(wire, "group.join", "{s:s, s:i}", "group", "g", "rank", 1), "result");
}

static bool join_through_library(void) {
    coll_client *client;
    coll_group *group;
    return coll_connect(colld->socket, &client) == COLL_OK &&
           coll_group_join(client, "g", 1, 0, NULL, &group) == COLL_OK;
}

static bool leave_a_child(void) {
    char byte;
    pid_t pid = fork();
    if (pid == 0)
        _exit(read(leash[CHILD_END], &byte, 1) != 0);
    return pid > 0;
}

static bool join_bare_and_fork(void) {
    return join_bare() && leave_a_child();
}

static bool join_through_library_and_fork(void) {
    return join_through_library() && leave_a_child();
}

static void assert_death_is_noticed(bool (*take_seat)(void)) {
    struct member *survivor = join(2, 0);
    pid_t victim = fork_rank(take_seat);
    struct request waiting = post_barrier(survivor);
    assert_waits_for(waiting, "[1]");
    kill_rank(victim);
    assert_error(reply_to(waiting), "{'kind': 'peer_lost', 'ranks': [1]}");

    assert_ok(recover(survivor));
    assert_all_pair((struct member *[]){survivor, join(2, 1)}, 2);
}

static void a_child_that_holds_the_socket_does_not_hide_a_death(void **state) {
    assert_death_is_noticed(join_bare_and_fork);
}

static void nor_does_the_child_of_a_library_client(void **state) {
    assert_death_is_noticed(join_through_library_and_fork);
}

static coll_client *parents_client;
static coll_group *parents_group;

static bool is_refused(coll_status status) {
    return status == COLL_INVALID && strstr(coll_last_error(), "fork");
}

static bool use_inherited_handles(void) {
    coll_group *other;
    void *memory;
    bool refused = is_refused(coll_barrier(parents_group, NULL)) &&
                   is_refused(coll_group_wait(parents_group)) &&
                   is_refused(coll_group_abort(parents_group)) &&
                   is_refused(coll_group_recover(parents_group)) &&
                   is_refused(coll_group_join(parents_client, "h", 0, 1, NULL, &other)) &&
                   is_refused(coll_group_destroy(parents_client, "g")) &&
                   is_refused(coll_alloc(parents_client, 1, &memory)) &&
                   is_refused(coll_call(parents_client, "status", NULL, NULL));
    coll_group_leave(parents_group);
    coll_disconnect(parents_client);
    return refused;
}

static void a_child_s_calls_are_refused_and_leave_its_parent_alone(void **state) {
    parents_client = client_new();
    parents_group = seat(parents_client, 0, 1);
    assert_succeeds(barrier(parents_group));
    kill_rank(fork_rank(use_inherited_handles));
    assert_succeeds(barrier(parents_group));
    assert_result(group_info(connection()), "{'members': 1, 'epoch': 1, 'broken': false}");
}

/* That rank's row of `collctl group g`, with one space between the columns. */
static const char *row_of(int rank) {
    enum {
        CAPACITY = 1024
    };
    const char *program = defer(free, program_path("collctl"));
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    pid_t pid = fork();
    if (pid == 0) {
        dup2(ends[1], STDOUT_FILENO);
        execl(program, "collctl", "--socket", colld->socket, "group", "g", NULL);
        _exit(127);
    }
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    const char *row = "";
    for (char line[CAPACITY]; fgets(line, sizeof line, output);) {
        const char *words = "";
        for (char *rest = line, *word; (word = strtok_r(rest, " \n", &rest));)
            words = text("%s%s ", words, word);
        if (strstr(words, text("%d ", rank)) == words)
            row = words;
    }
    fclose(output);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
    return row;
}

static void collctl_shows_who_waits_for_a_stopped_rank(void **state) {
    struct member *first = join(3, 0), *last = join(3, 2);
    pid_t stopped = fork_rank(join_through_library);
    assert_int_equal(kill(stopped, SIGSTOP), 0);
    assert_waits_for(post_sum(first, 1), "[1, 2]");
    assert_waits_for(post_sum(last, 1), "[1]");

    for (int rank = 0; rank <= 2; rank += 2) {
        assert_contains(row_of(rank), " all_reduce ");
        assert_contains(row_of(rank), "s 1 "); /* after the time that it has waited */
    }
    assert_contains(row_of(1), text(" %d ", stopped));
    assert_null(strstr(row_of(1), "all_reduce"));
    kill_rank(stopped);
}

static void the_deadline_names_a_stopped_rank(void **state) {
    struct member *member = join(2, 0);
    pid_t stopped = fork_rank(join_through_library);
    assert_int_equal(kill(stopped, SIGSTOP), 0);
    json_t *reply = call(member->wire, "barrier", "{'group': 'g', 'timeout_ms': 20}");
    kill_rank(stopped);
    assert_error(reply, "{'kind': 'timeout', 'ranks': [1]}");
    assert_mentions(reply, "rank 1");
}

static void two_ranks_that_both_send_first_are_told_so(void **state) {
    struct member *members[2];
    join_all(members, 2);
    struct request patient = post_send(members[1], 0, 0, 7);
    assert_waits_for(patient, "[0]");
    json_t *reply = call(
        members[0]->wire, "send",
        "{'group': 'g', 'send': %s, 'count': 1, 'dtype': 'int64', 'peer': 1, 'timeout_ms': 20}",
        region_new(members[0], 1, 7).json);
    assert_error(reply, "{'kind': 'timeout', 'ranks': [1]}");
    assert_mentions(reply, "both send first");
    assert_mentions(reply_to(patient), "both send first");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_child_that_holds_the_socket_does_not_hide_a_death),
        CASE(nor_does_the_child_of_a_library_client),
        CASE(a_child_s_calls_are_refused_and_leave_its_parent_alone),
        CASE(collctl_shows_who_waits_for_a_stopped_rank),
        CASE(the_deadline_names_a_stopped_rank),
        CASE(two_ranks_that_both_send_first_are_told_so),
    };
    return cmocka_run_group_tests_name("ranks", cases, NULL, NULL);
}
