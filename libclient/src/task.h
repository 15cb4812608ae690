/* One call of an operation: what it asks for, where its memory is, and where it reports. */
#pragma once

#include "libclient/src/region.h"
#include "protocol/footprint.h"

enum array_kind {
    ARRAY_EMPTY,
    ARRAY_SHARED, /* from coll_alloc */
    ARRAY_PLAIN,  /* other host memory, which the CPU stages */
    ARRAY_GPU     /* anything that is ordered on the stream, pinned host memory included */
};

enum sharing {
    SHARING_NONE,
    SHARING_IPC,
    SHARING_VMM
};

#define ANY_DEVICE (-1)

struct array {
    char *address;
    uint64_t bytes;
    enum array_kind kind;

    int device; /* the ordinal, if only that device holds it */
    enum sharing sharing;
    uint64_t first_id, last_id;              /* of the allocations at its ends */
    char *allocation_start, *allocation_end; /* with SHARING_IPC, or from coll_alloc */

    /* Where colld finds it, or its staged copy. */
    struct region *region;
    uint64_t offset;
    bool is_staged;
};

/* A part of some staging memory. */
struct room {
    struct region *region;
    uint64_t offset, size;
};

/* Where the result goes. Each may be NULL. */
struct report {
    size_t *counts;
    coll_sparse *sparse;
    uint64_t *version;
    coll_value *values;
    char *fetched; /* the memory that the values lie in */
    json_t **json;
};

struct task {
    struct operation operation; /* owns its starts */
    coll_group *group;
    uint64_t timeout_ms;
    char *name;
    json_t *extra; /* further parameters */
    struct array arrays[N_ROLES];
    struct extent extents[N_ROLES];

    coll_stream stream;
    bool is_on_stream;
    bool joins_stream;     /* it is the first on another stream than its leg's */
    bool holds_stream;     /* its stream is made to wait for other seats */
    struct script *script; /* that leads to its stream */

    bool copies_input; /* it is staged, because an output overwrites it */
    struct room gpu_room, host_room;
    uint64_t window; /* elements; 0 if its staged arrays fit whole */

    struct rider *riders;
    uint32_t n_riders, most_riders;
    uint64_t riders_count; /* the sum of their counts */

    struct report report;
    json_t *result;
    uint64_t *result_starts;

    struct flight *flight;
    struct task *prev, *next; /* in its submission */
};

/* Takes a reference to the group. NULL without memory. */
struct task *task_new(coll_group *group, enum method method);

/* Locked. */
void task_free(struct task *task);

/* Checks the parameters, and finds out what memory the arrays' addresses point into. `previous` is
 * NULL or the last task of the same bundle, which tends to have the same allocations. */
bool task_check(struct task *task, const struct task *previous, struct error *error);
bool array_identify(coll_client *client, struct array *array, coll_stream stream,
                    struct error *error);

/* Has the input staged before any output of its submission is written, if the seat allows that. */
bool task_copy_input(struct task *task);

bool task_has(const struct task *task, enum array_kind kind);

/* In its submission, or NULL. */
static inline const struct task *task_before(const struct task *task) {
    return task->prev->next ? task->prev : NULL;
}

static inline bool task_needs_peers(const struct task *task) {
    return methods[task->operation.method].family != FAMILY_VALUE;
}

static inline bool task_is_collective(const struct task *task) {
    return task_needs_peers(task) && methods[task->operation.method].family != FAMILY_PAIR;
}

/* {"method": ..., "params": ...} */
json_t *task_to_json(const struct task *task);

/* Keeps the result. False if it shows that the arrays overlap in a way that colld cannot see. */
bool task_take_result(struct task *task, json_t *result, struct error *error);

/* An array's blocks, with an open-ended output as long as the result says. */
struct layout task_final_layout(const struct task *task, enum role role);

/* Writes the result where the application wants it. */
void task_report(const struct task *task);
