/* A rank process, seen from inside: who it is, how it meets the others, and how it fails. */
#pragma once

#include <collclient.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/gpu.h"
#include "tests/support/placement.h"
#include "tests/support/random.h"
#include "tests/support/wire.h"

extern struct rank {
    int index;
    int n_processes;
    enum style style;
    uint64_t seed; /* the same in every process */
    char worker[2];
    bool on_gpu; /* unlike a process whose node has none */
    bool all_on_gpus;
    bool across_places; /* several workers or nodes, which fold in an order of their own */
    int n_nodes;
    const struct daemon *nodes;
    const struct daemon *colld;       /* its own */
    const struct daemon *first_colld; /* that of process 0 */
    coll_client *client;
    struct wire *wire;
} self;

/* NULL in a run on host memory. */
extern const struct gpu *gpu;

/* Waits for the scenario's other processes, without colld. One that has died counts as there. */
void meet(void);

/* Meets the others, and requires that they pass the same value. */
void require_same_everywhere(uint64_t value);

/* Ends this process with SIGKILL, as part of the scenario. */
_Noreturn void die(void);

/* Records what the rank is doing, for the report of a failure. The watchdog takes it as progress.
 */
void note(const char *format, ...) PRINTF(1, 2);

/* Both fail the scenario, but after a complaint it goes on, so that one run shows several faults.
 */
void complain(const char *format, ...) PRINTF(1, 2);
_Noreturn void give_up(const char *format, ...) PRINTF(1, 2);

#define QUOTE(text) #text
#define LINE_TEXT(line) QUOTE(line)
#define STEP(text) set_step(__FILE_NAME__ ":" LINE_TEXT(__LINE__) ": " text)

#define require(condition) (STEP(#condition), (condition) ? (void)0 : give_up("it does not hold"))
#define require_between(actual, lowest, highest) \
    (STEP(#actual), check_range((int64_t)(actual), (int64_t)(lowest), (int64_t)(highest)))
#define require_equal(actual, wanted) \
    (STEP(#actual), check_equal((int64_t)(actual), (int64_t)(wanted)))
#define require_status(call, wanted) (STEP(#call), check_status(call, wanted))
#define require_ok(call) require_status(call, COLL_OK)

void set_step(const char *literal);
void check_range(int64_t actual, int64_t lowest, int64_t highest);
void check_equal(int64_t actual, int64_t wanted);
void check_status(coll_status actual, coll_status wanted);

/* All call this after a daemon has been killed. It is started again, the cluster forms anew, and
 * the processes of its node connect again. */
void repair_cluster(void);

/* One number of colld's status, such as "batches.nccl", summed over the nodes. */
int64_t status_number(const char *path);

/* Requires that such a number falls to the limit in time. */
void await_at_most(const char *path, int64_t limit, int timeout_ms);

/* Zeroed memory, also for a size of 0. */
void *allocate(size_t size);
