/* Memory that colld cannot map is copied through memory that it can: whole if it fits, and
 * otherwise a window at a time, in rounds. The CPU copies plain host memory, and the stream the
 * rest. */
#pragma once

#include "libclient/src/task.h"

#define STAGING_BLOCKS 64

/* Each cell has a little room of its own, so no operation ever waits for another's; and there are
 * larger blocks for as long as they last. */
struct host_staging {
    struct region region;
    _Atomic bool is_open;
    uint64_t taken_blocks;
};

bool staging_open(coll_client *client, struct error *error);
void staging_clear(struct host_staging *staging);

/* Locked. These set and clear the operation's host_room. */
void staging_take_room(struct host_staging *staging, struct task *task, uint32_t cell);
void staging_return_room(struct host_staging *staging, struct task *task);

/* The room that the staged arrays of this kind need in order to go whole. */
uint64_t staging_need(const struct task *task, enum array_kind kind);

/* Chooses the window for the rooms that the operation has so far, and places its arrays in them.
 * It stages no more than `limit` bytes at a time, unless that is 0. */
bool staging_arrange(struct task *task, uint64_t limit, struct error *error);

bool staging_has_output(const struct task *task);

/* Only for an operation whose rounds do not depend on its result. */
uint32_t staging_rounds(const struct task *task);

/* Rounds count from 0. `blind` says that the copies are decided before the result is known. */
void staging_copy_in(const struct task *task, uint32_t round, bool blind);
void staging_copy_out(const struct task *task, uint32_t round, bool blind);
