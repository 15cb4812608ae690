/* Keeping a stream waiting after its operation has failed. colld reports the failure of an armed
 * cell but does not write it to `done`; that is done here, once the seat lets its streams go. */
#pragma once

#include <collclient.h>

struct hold {
    coll_group *group; /* NULL unless the cell is armed */
    bool has_failed;
};

/* These four are locked. Arming does nothing without COLL_HOLD_STREAMS. */
void hold_arm(coll_group *group, uint32_t cell);
void hold_forget(coll_client *client, uint32_t cell);
void hold_note_failure(coll_client *client, uint32_t cell);

/* Once colld is gone: releases, for good, every stream that no seat holds. */
void holds_abandon_others(coll_client *client);

/* Releases the seat's streams, and those of its later failures. */
void holds_release(coll_group *group);
bool holds_keep_stream(const coll_group *group);
