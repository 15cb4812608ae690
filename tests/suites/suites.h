#pragma once

#include "tests/support/scenario.h"

/* CMakeLists.txt lists them too, to make a CTest test of each. Faults come last, since they may
 * leave a shared daemon with a restarted worker. */
#define SUITE_LIST(X) \
    X(dense)          \
    X(order)          \
    X(bundles)        \
    X(convoys)        \
    X(requests)       \
    X(one_process)    \
    X(graphs)         \
    X(sparse)         \
    X(values)         \
    X(buffers)        \
    X(errors)         \
    X(deaths)

#define X(name) extern const struct scenario name##_scenarios[];
SUITE_LIST(X)
#undef X
