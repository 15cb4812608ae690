/* Operations of one seat that share a cell, from their start until colld and the stream are done
 * with it. Everything here is locked.
 *
 * A flight is *pumped* if the CPU offers its rounds and collects them: by any thread if it is all
 * on the host, and by the submitting thread if it has a stream. Otherwise a stream does that, or
 * there is nothing to copy. */
#pragma once

#include "ipc/ring.h"
#include "libclient/src/hold.h"
#include "libclient/src/task.h"

enum flight_state {
    FLIGHT_UNPUMPED,
    FLIGHT_HELD_BACK, /* until earlier pumped flights of the seat have finished with its memory */
    FLIGHT_PUMPED
};

struct flight {
    coll_client *client;
    coll_group *group;
    struct script *script; /* NULL without a stream */
    struct task **tasks;
    uint32_t n_tasks, n_ops; /* without and with their riders */
    bool is_exclusive;       /* it has one operation, which keeps its order with others like it */
    bool is_replayed;
    bool has_collective, has_barrier;
    uint64_t number; /* among those that its seat has launched, from 1 */

    struct cell *cell;
    uint32_t cell_index;
    enum flight_state state;
    uint32_t n_offered; /* rounds */
    uint32_t n_missing_results;
    bool is_submitting;
    bool is_settled;
    const struct error *error;
    const struct error *late_error; /* found in a result; it counts even if colld finishes */
    coll_request *request;

    struct flight *sibling;                     /* in its submission, or its replay */
    struct flight *prev, *next;                 /* in the client */
    struct flight *group_prev, *group_next;     /* while it is not settled */
    struct flight *request_prev, *request_next; /* likewise */
    struct flight *queue_prev, *queue_next;     /* among those held back, or pumped on the host */
};

struct flights {
    struct flight *all;
    struct flight *pumped;
    uint32_t n_ops;
    _Atomic uint32_t n_cells_ever_used;
    uint32_t n_spare_cells;
    uint16_t spare_cells[RING_CELLS];
    struct flight *by_cell[RING_CELLS];
    struct hold holds[RING_CELLS];
};

uint32_t cells_available(const struct flights *flights);
uint32_t cell_take(coll_client *client);
void cell_return(coll_client *client, uint32_t index);

/* With room for that many operations, which it comes to own. */
struct flight *flight_new(const struct task *first, uint32_t n_tasks);
void flight_free(struct flight *flight);

/* Gives it a cell, and its operation a room in host memory if it needs one. */
bool flight_prepare(struct flight *flight, struct error *error);

/* Once its operations are in the ring. request may be NULL. */
void flight_launch(struct flight *flight, bool is_pumped, coll_request *request);

/* True if anything moved. Copies for a stream are left in the script. */
bool flight_pump(struct flight *flight);
bool flights_pump(coll_client *client);

/* Settles it if it has ended, and frees it if the stream has passed it too. True if settled.
 * A barrier first does so for the seat's earlier collectives, and stays until they are settled. */
bool flight_poll(struct flight *flight);
void flights_poll_oldest(coll_client *client);
void flights_poll_all(coll_client *client);

void flight_take_result(struct flight *flight, uint64_t index, json_t *result);

/* colld has finished with it. */
void flight_fail(struct flight *flight, const struct error *error);
void flights_fail_unfinished(coll_client *client, const struct error *error);
