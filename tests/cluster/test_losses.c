/* Every way to lose a client or a node on one machine. */
#include <signal.h>

#include "tests/cluster/loss.h"

static void send_signal(pid_t pid, int number) {
    assert_true(pid > 1);
    assert_int_equal(kill(pid, number), 0);
}

static void kill_link(int node) {
    send_signal(cluster_link(&cluster, node, 0), SIGKILL);
}

static void stop_link(int node) {
    send_signal(cluster_link(&cluster, node, 0), SIGSTOP);
}

static void kill_last_lane(int node) {
    send_signal(cluster_link(&cluster, node, 2), SIGKILL);
}

static void stop_last_lane(int node) {
    send_signal(cluster_link(&cluster, node, 2), SIGSTOP);
}

static void kill_mpirun(int node) {
    send_signal(cluster.mpirun, SIGKILL);
}

static void interrupt_mpirun(int node) {
    send_signal(cluster.mpirun, SIGINT);
}

static void kill_daemon(int node) {
    daemon_kill(cluster.nodes[node]);
}

static void terminate_daemon(int node) {
    assert_true(daemon_terminate(cluster.nodes[node]));
}

static void stop_daemon(int node) {
    send_signal(cluster.nodes[node]->pid, SIGSTOP);
}

static void continue_daemon(int node) {
    send_signal(cluster.nodes[node]->pid, SIGCONT);
}

/* mpirun ends the other links without telling them why. */
static void a_link_is_killed(void **state) {
    assert_cluster_outlives(&(struct loss){1, kill_link, .is_anonymous = true});
}

static void a_link_is_stopped(void **state) {
    assert_cluster_outlives(&(struct loss){2, stop_link});
}

static void a_further_link_is_killed(void **state) {
    assert_cluster_outlives(&(struct loss){1, kill_last_lane, .is_anonymous = true});
}

static void a_further_link_is_stopped(void **state) {
    assert_cluster_outlives(&(struct loss){2, stop_last_lane});
}

static void mpirun_is_killed(void **state) {
    assert_cluster_outlives(&(struct loss){2, kill_mpirun, .is_anonymous = true});
}

static void mpirun_is_interrupted(void **state) {
    assert_cluster_outlives(&(struct loss){0, interrupt_mpirun, .is_anonymous = true});
}

static void the_first_daemon_is_killed(void **state) {
    assert_cluster_outlives(&(struct loss){0, kill_daemon, .ends_daemon = true});
}

static void the_last_daemon_is_killed(void **state) {
    assert_cluster_outlives(&(struct loss){2, kill_daemon, .ends_daemon = true});
}

static void a_daemon_is_terminated(void **state) {
    assert_cluster_outlives(&(struct loss){1, terminate_daemon, .ends_daemon = true});
}

static void a_daemon_is_stopped(void **state) {
    assert_cluster_outlives(&(struct loss){0, stop_daemon, continue_daemon});
}

static void a_client_s_death_reaches_every_node_and_it_is_replaced_on_another(void **state) {
    struct member *members[N_NODES];
    join_across(members, "g");
    for (int victim = 0; victim < N_NODES; victim++) {
        struct request sums[N_NODES];
        for (int rank = 0; rank < N_NODES; rank++)
            if (rank != victim)
                sums[rank] = post_sum(members[rank], 100);
        hang_up(members[victim]->wire);
        for (int rank = 0; rank < N_NODES; rank++) {
            if (rank == victim)
                continue;
            assert_error(reply_to(sums[rank]), "{'kind': 'peer_lost', 'ranks': [%d]}", victim);
            assert_result(recover(members[rank]), "{'epoch': %d}", victim + 2);
        }
        members[victim] = join_on((victim + 1) % N_NODES, "g", N_NODES, victim);
        assert_all_pair(members, N_NODES);
    }
}

static void a_client_s_death_amid_a_transfer_spares_the_cluster(void **state) {
    enum {
        N_QUEUED = 100
    };
    struct member *members[N_NODES], *others[N_NODES];
    struct request first[N_NODES], last[N_NODES];
    join_across(members, "g");
    join_across(others, "others");
    for (int rank = 0; rank < N_NODES; rank++) {
        struct buffer *buffer = buffer_new(members[rank]->wire, 32 * MiB);
        first[rank] = post_large_sum(members[rank], buffer, buffer);
        for (int i = 1; i < N_QUEUED; i++)
            last[rank] = post_large_sum(members[rank], buffer, buffer);
    }
    assert_ok(reply_to(first[2]));
    hang_up(members[2]->wire);
    for (int rank = 0; rank < 2; rank++)
        assert_error(reply_to(last[rank]), "{'kind': 'peer_lost', 'ranks': [2]}");
    assert_all_pair(others, N_NODES);
    members[2] = join_on(2, "g", N_NODES, 2);
    assert_converge(members, N_NODES);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CLUSTER_CASE(a_client_s_death_reaches_every_node_and_it_is_replaced_on_another),
        CLUSTER_CASE(a_client_s_death_amid_a_transfer_spares_the_cluster),
        CLUSTER_CASE(a_link_is_killed),
        CLUSTER_CASE(a_link_is_stopped),
        LANES_CASE(a_further_link_is_killed),
        LANES_CASE(a_further_link_is_stopped),
        CLUSTER_CASE(mpirun_is_killed),
        CLUSTER_CASE(mpirun_is_interrupted),
        CLUSTER_CASE(the_first_daemon_is_killed),
        LANES_CASE(the_last_daemon_is_killed),
        CLUSTER_CASE(a_daemon_is_terminated),
        CLUSTER_CASE(a_daemon_is_stopped),
    };
    return run_cluster_cases("losses", cases);
}
