/* Each link runs in a network namespace of its own, as on a real host, and one loses its cable: no
 * process dies and no connection closes. namespaces.sh provides the network. */
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cluster/loss.h"

static const char *const hosts[N_NODES] = {"host0", "host1", "host2"};

static void set_cable(int node, const char *setting, const char *value) {
    const char *arguments[] = {"ip", "link", "set", hosts[node], setting, value, NULL};
    pid_t pid;
    int status;
    assert_int_equal(posix_spawnp(&pid, "ip", NULL, NULL, (char **)arguments, environ), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

/* Off the bridge, so that the host does not even see its carrier go. */
static void cut_off(int node) {
    set_cable(node, "nomaster", NULL);
}

static void plug_in(int node) {
    set_cable(node, "master", "switch");
}

static void assert_outlives_cutting_off(int node) {
    add_nodes(N_NODES, HOST_ONLY_CONFIG);
    for (int i = 0; i < N_NODES; i++) {
        cluster.hosts[i] = hosts[i];
        plug_in(i);
    }
    form();
    assert_cluster_outlives(&(struct loss){node, cut_off, plug_in, .holds_mpirun = true});
}

static void the_first_node_is_cut_off(void **state) {
    assert_outlives_cutting_off(0);
}

static void the_last_node_is_cut_off(void **state) {
    assert_outlives_cutting_off(2);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        EMPTY_CASE(the_first_node_is_cut_off),
        EMPTY_CASE(the_last_node_is_cut_off),
    };
    if (!getenv("COLLD_TEST_PRIVATE_NETWORK")) {
        fprintf(stderr, "Skipped: this runs only under namespaces.sh.\n");
        return EXIT_SKIPPED;
    }
    return run_cluster_cases("partition", cases);
}
