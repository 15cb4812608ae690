#include "libclient/src/hold.h"

#include "libclient/src/group.h"

void hold_arm(coll_group *group, uint32_t cell) {
    if (!(group->flags & COLL_HOLD_STREAMS))
        return;
    group->client->flights.holds[cell] = (struct hold){group};
    atomic_store_explicit(&group->client->ring.memory->cells[cell].holds, 1, memory_order_relaxed);
}

void hold_forget(coll_client *client, uint32_t cell) {
    client->flights.holds[cell] = (struct hold){0};
}

void hold_note_failure(coll_client *client, uint32_t cell) {
    struct hold *hold = &client->flights.holds[cell];
    if (hold->group && hold->group->lets_streams_go)
        atomic_store(&client->ring.memory->cells[cell].done, CELL_FAILED);
    else if (hold->group)
        hold->has_failed = hold->group->has_held_cells = true;
}

void holds_abandon_others(coll_client *client) {
    for (uint32_t cell = 0; cell < RING_CELLS; cell++) {
        const coll_group *group = client->flights.holds[cell].group;
        if (!group || group->lets_streams_go)
            atomic_store(&client->ring.memory->cells[cell].abandoned, 1);
    }
}

void holds_release(coll_group *group) {
    coll_client *client = group->client;
    if (!(group->flags & COLL_HOLD_STREAMS))
        return;

    HOLD(&client->lock);
    group->lets_streams_go = true;
    group->has_held_cells = false;
    for (uint32_t cell = 0; cell < client->flights.n_cells_ever_used; cell++) {
        struct hold *hold = &client->flights.holds[cell];
        if (hold->group == group && hold->has_failed) {
            hold->has_failed = false;
            hold_note_failure(client, cell);
        }
    }
    if (client->error)
        holds_abandon_others(client);
}

/* Without colld nobody reports a replay, but its stream still says that the data is ready. */
static bool waits_in_vain(const coll_group *group) {
    const coll_client *client = group->client;
    for (uint32_t index = 0; index < client->flights.n_cells_ever_used; index++) {
        const struct cell *cell = &client->ring.memory->cells[index];
        if (client->flights.holds[index].group == group && atomic_load(&cell->ready) &&
            atomic_load(&cell->done) < CELL_FINISHED)
            return true;
    }
    return false;
}

bool holds_keep_stream(const coll_group *group) {
    if (!(group->flags & COLL_HOLD_STREAMS))
        return false;
    HOLD(&group->client->lock);
    return group->has_held_cells ||
           (group->client->error && !group->lets_streams_go && waits_in_vain(group));
}
