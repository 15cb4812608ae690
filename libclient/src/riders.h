/* Like collectives that follow each other in a bundle, within the same allocations, are kept as
 * riders of the first one's task. That holds only while nothing is to be staged or recorded. */
#pragma once

#include "libclient/src/task.h"

struct rider {
    uint64_t count;
    char *addresses[2]; /* send and recv, by role_is_output() */
};

/* Notes a checked operation as the task's next rider, if it suits. */
bool rider_add(struct task *task, const struct task *next);

/* Where colld finds a rider's array. */
static inline uint64_t rider_offset(const struct task *task, const struct rider *rider,
                                    enum role role) {
    const struct array *array = &task->arrays[role];
    return array->region ? (uint64_t)(rider->addresses[role_is_output(role)] - array->region->base)
                         : 0;
}

/* The rider as a task of its own, which holds no references. */
void rider_describe(const struct task *task, const struct rider *rider, struct task *own);

/* Gives the riders of all the tasks in a list their own tasks in it. */
bool riders_dismount(struct task **tasks, struct error *error);
