/* Private daemons, named "node0" and so on, joined by colld-link under the real mpirun over TCP. A
 * cluster of one is a daemon with no link. Nothing here asserts; a failure is explained on stderr.
 */
#pragma once

#include "tests/support/daemon.h"

enum {
    MAX_TEST_NODES = 3,
    FORMING_TIMEOUT_MS = 30000,
    EXIT_SKIPPED = 77
};

struct cluster {
    int n_nodes;
    struct daemon *nodes[MAX_TEST_NODES];
    pid_t mpirun; /* 0 while it does not run */
    /* Where mpirun starts each link. Without them it starts all by itself, on the loopback. */
    const char *hosts[MAX_TEST_NODES];
    const char *links; /* how many each node has, as one digit for each; NULL for one */
};

/* Whether this build has colld-link. */
bool cluster_is_possible(void);

/* Starts one more daemon, as daemon_start() does. */
bool cluster_add(struct cluster *cluster, const char *config);

/* Runs mpirun with the links of each node. What it prints goes to output, or with -1 to stderr. */
void cluster_launch(struct cluster *cluster, int output);

/* Relaunches the daemons that have died, runs mpirun, and returns once every node has joined. */
bool cluster_form(struct cluster *cluster);

/* The process of that node's link, counted from 0 for its first; or 0. */
pid_t cluster_link(const struct cluster *cluster, int node, int lane);

/* Returns mpirun's wait status once it has ended by itself, or -1. */
int cluster_await_mpirun(struct cluster *cluster, int timeout_ms);

/* Ends mpirun, and returns once every daemon that runs has lost its link. */
bool cluster_part(struct cluster *cluster);

/* Both leave the cluster empty. The first is false unless every daemon that runs exits cleanly. */
bool cluster_stop(struct cluster *cluster);
void cluster_kill(struct cluster *cluster);
