/* A scenario is a function that several processes run together against a daemon or a cluster. */
#pragma once

#include <stddef.h>

enum {
    MAX_RANKS = 8
};

/* How the ranks reach colld, and in what memory. */
enum style {
    STYLE_PLAIN,   /* the library's defaults, on coll_alloc or cudaMalloc memory */
    STYLE_NO_COPY, /* GPU only: the same without the host slot */
    STYLE_STAGED,  /* malloc, or cudaMalloc on the staged route */
    STYLE_BARE,    /* no library: a memfd or a CUDA IPC handle */
    STYLE_MIXED,   /* each seat draws its route and each buffer its kind of memory */
    STYLE_ANY      /* the same, and some seats use no library */
};

enum scenario_flag {
    HOST_ONLY = 1 << 0,
    GPU_ONLY = 1 << 1,
    KILLS_DAEMON = 1 << 2,       /* and so gets one of its own */
    ONE_HARDWARE_QUEUE = 1 << 3, /* GPU only: CUDA_DEVICE_MAX_CONNECTIONS=1 */
    ONE_NODE = 1 << 4,
    SEVERAL_NODES = 1 << 5,
    LAST_REPLACES = 1 << 6, /* the last process takes over from the one before it */
    SLOW = 1 << 7           /* and so not repeated in every placement */
};

struct scenario {
    const char *name;
    void (*run)(void);
    /* A letter for each process, which names its GPU worker. All workers share the first card.
     * A process with 0 stays on host memory, so that a lone "a" has the card to itself.
     * Scenarios with more workers than "a" do not run on one node's host memory. In a cluster only
     * the number of letters counts. */
    const char *workers;
    enum style style;
    unsigned flags;
};

#define SCENARIO(function, ...) \
    { #function, function, __VA_ARGS__ }

struct suite {
    const char *name;
    const struct scenario *scenarios; /* ends with one that has no name */
};

/* The main function of a program with the arguments PLACEMENT [PATTERN...]. Each scenario that fits
 * the placement becomes a cmocka test, named SUITE/SCENARIO/PLACES/STYLE. A shell pattern selects
 * the tests in whose name it matches from the start of any part. */
int run_suites(const struct suite *suites, size_t n_suites, int argc, char **argv);
