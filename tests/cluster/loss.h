/* What must hold however a node is lost. */
#pragma once

#include "tests/cluster/nodes.h"

struct loss {
    int node;
    void (*cause)(int node);
    void (*mend)(int node); /* NULL if restarting what has died is enough */
    bool ends_daemon;
    bool holds_mpirun; /* which waits for a host that it cannot reach */
    bool is_anonymous; /* nobody can tell which node failed */
};

/* Causes the loss while operations are in flight, and forms the cluster again afterwards. */
void assert_cluster_outlives(const struct loss *loss);
