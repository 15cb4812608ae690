#include "libclient/src/flight.h"

#include <utlist.h>

#include "libclient/src/household.h"
#include "libclient/src/request.h"
#include "libclient/src/script.h"

uint32_t cells_available(const struct flights *flights) {
    return RING_CELLS - flights->n_cells_ever_used + flights->n_spare_cells;
}

uint32_t cell_take(coll_client *client) {
    struct flights *flights = &client->flights;
    uint32_t index = flights->n_spare_cells ? flights->spare_cells[--flights->n_spare_cells]
                                            : flights->n_cells_ever_used++;
    struct cell *cell = &client->ring.memory->cells[index];

    atomic_store_explicit(&cell->ready, 0, memory_order_relaxed);
    atomic_store_explicit(&cell->retired, 0, memory_order_relaxed);
    atomic_store_explicit(&cell->holds, 0, memory_order_relaxed);
    atomic_store_explicit(&cell->done, 0, memory_order_relaxed);
    return index;
}

void cell_return(coll_client *client, uint32_t index) {
    client->flights.spare_cells[client->flights.n_spare_cells++] = (uint16_t)index;
}

struct flight *flight_new(const struct task *first, uint32_t n_tasks) {
    struct flight *flight =
        client_allocate(first->group->client, sizeof(*flight) + n_tasks * sizeof(struct task *));
    if (flight)
        *flight = (struct flight){.client = first->group->client,
                                  .group = first->group,
                                  .script = first->script,
                                  .tasks = (struct task **)(flight + 1),
                                  .is_submitting = true};
    return flight;
}

void flight_free(struct flight *flight) {
    coll_client *client = flight->client;

    if (flight->cell && !flight->is_replayed) {
        DL_DELETE(client->flights.all, flight);
        client->flights.by_cell[flight->cell_index] = NULL;
        client->flights.n_ops -= flight->n_ops;
        hold_forget(client, flight->cell_index);
        /* A stream that CUDA has given up on may still hold a part of its steps. */
        if (!flight->script || !flight->script->error)
            cell_return(client, flight->cell_index);
        if (flight->script)
            flight->script->n_flights--;
    }
    for (uint32_t i = 0; i < flight->n_tasks; i++) {
        staging_return_room(&client->staging, flight->tasks[i]);
        task_free(flight->tasks[i]);
    }
    error_free(flight->error);
    error_free(flight->late_error);
    spares_give(&client->spares, flight);
}

bool flight_prepare(struct flight *flight, struct error *error) {
    coll_client *client = flight->client;
    struct task *task = flight->tasks[0];

    flight->cell_index = cell_take(client);
    flight->cell = &client->ring.memory->cells[flight->cell_index];
    DL_APPEND(client->flights.all, flight);
    client->flights.by_cell[flight->cell_index] = flight;
    client->flights.n_ops += flight->n_ops;
    if (flight->script) {
        flight->script->n_flights++;
        hold_arm(flight->group, flight->cell_index);
    }
    if (!task_has(task, ARRAY_PLAIN))
        return true;
    staging_take_room(&client->staging, task, flight->cell_index);
    return staging_arrange(task, flight->group->staging_bytes, error);
}

static void offer_round(struct flight *flight) {
    for (uint32_t i = 0; i < flight->n_tasks; i++)
        staging_copy_in(flight->tasks[i], flight->n_offered, false);
    flight->n_offered++;
    if (flight->script) {
        script_write(flight->script, &flight->cell->ready, flight->n_offered);
    } else {
        atomic_store_explicit(&flight->cell->ready, flight->n_offered, memory_order_release);
        ring_announce(flight->client);
    }
}

/* colld sees only the staged copies, so the order of the real memory is kept here. */
static void release_held_back(coll_group *group) {
    struct flight *flight;
    while ((flight = group->held_back) &&
           !footprint_collides(&group->footprint, flight->tasks[0]->extents)) {
        DL_DELETE2(group->held_back, flight, queue_prev, queue_next);
        footprint_add(&group->footprint, flight->tasks[0]->extents);
        flight->state = FLIGHT_PUMPED;
        if (!flight->script) {
            DL_APPEND2(flight->client->flights.pumped, flight, queue_prev, queue_next);
            offer_round(flight);
        }
    }
}

void flight_launch(struct flight *flight, bool is_pumped, coll_request *request) {
    coll_group *group = flight->group;

    for (uint32_t i = 0; i < flight->n_tasks; i++) {
        enum method method = flight->tasks[i]->operation.method;
        flight->n_missing_results += method_has_result(method);
        flight->has_collective |= task_is_collective(flight->tasks[i]);
        flight->has_barrier |= method == METHOD_BARRIER;
    }
    flight->number = ++group->n_launched;
    DL_APPEND2(group->flights, flight, group_prev, group_next);
    group->n_flights++;
    if (request)
        request_add_flight(request, flight);
    if (is_pumped && flight->is_exclusive) {
        flight->state = FLIGHT_HELD_BACK;
        DL_APPEND2(group->held_back, flight, queue_prev, queue_next);
        release_held_back(group);
    } else if (is_pumped) {
        flight->state = FLIGHT_PUMPED;
    }
}

static void stop_pumping(struct flight *flight) {
    coll_client *client = flight->client;
    coll_group *group = flight->group;

    if (flight->state == FLIGHT_HELD_BACK) {
        DL_DELETE2(group->held_back, flight, queue_prev, queue_next);
    } else if (flight->is_exclusive) {
        footprint_remove(&group->footprint, flight->tasks[0]->extents);
        if (!flight->script)
            DL_DELETE2(client->flights.pumped, flight, queue_prev, queue_next);
    }
    flight->state = FLIGHT_UNPUMPED;
    staging_return_room(&client->staging, flight->tasks[0]);
    if (flight->script && flight->error && client->flights.holds[flight->cell_index].group)
        script_wait(flight->script, flight->cell, CELL_FINISHED);
    if (flight->script)
        script_write(flight->script, &flight->cell->retired, 1);
    release_held_back(group);
}

bool flight_pump(struct flight *flight) {
    if (flight->state != FLIGHT_UNPUMPED && flight->error) {
        stop_pumping(flight);
        return true;
    }
    uint32_t done = atomic_load(&flight->cell->done);
    if (flight->state != FLIGHT_PUMPED || done == CELL_FAILED || done < flight->n_offered ||
        (flight->n_missing_results && !ring_is_current(&flight->client->ring)))
        return false;

    for (uint32_t i = 0; flight->n_offered && i < flight->n_tasks; i++)
        staging_copy_out(flight->tasks[i], flight->n_offered - 1, false);
    if (done == CELL_FINISHED)
        stop_pumping(flight);
    else
        offer_round(flight);
    return true;
}

bool flights_pump(coll_client *client) {
    struct flight *flight, *next;
    bool progress = false;

    DL_FOREACH_SAFE2(client->flights.pumped, flight, next, queue_next) {
        if (flight_pump(flight)) {
            flight_poll(flight);
            progress = true;
        }
    }
    return progress;
}

static void settle(struct flight *flight, const struct error *error) {
    coll_group *group = flight->group;

    flight->is_settled = true;
    DL_DELETE2(group->flights, flight, group_prev, group_next);
    group->n_flights--;
    if (flight->script && flight->has_collective)
        atomic_store_explicit(&group->hints, flight->cell->hints, memory_order_relaxed);
    for (uint32_t i = 0; i < flight->n_tasks; i++) {
        struct task *task = flight->tasks[i];
        household_note_wait(task, false);
        /* Its value stands, whatever has become of the others in the cell. */
        if (!error || (task->operation.method == METHOD_PUBLISH && task->result))
            task_report(task);
        /* The stream may pass the cell much later, and only copies GPU memory until then. */
        for (enum role role = 0; role < N_ROLES; role++)
            if (task->arrays[role].kind == ARRAY_SHARED)
                TAKE(task->arrays[role].region)->n_users--;
    }
    if (flight->request)
        request_settle_flight(flight, error);
    else if (error)
        group_note_unclaimed_failure(group, error);
}

static bool stream_copies_out(const struct flight *flight) {
    for (uint32_t i = 0; flight->script && i < flight->n_tasks; i++)
        if (staging_has_output(flight->tasks[i]))
            return true;
    return false;
}

static bool has_finished(const struct flight *flight) {
    return atomic_load(&flight->cell->done) == CELL_FINISHED && !flight->n_missing_results;
}

static bool poll_alone(struct flight *flight) {
    if (flight->is_submitting || flight->state != FLIGHT_UNPUMPED)
        return false;
    bool is_passed = !flight->script || atomic_load(&flight->cell->retired);
    const struct error *stream_error = is_passed ? NULL : flight->script->error;

    if (!flight->is_settled) {
        bool finished = has_finished(flight);
        if (flight->error)
            settle(flight, flight->error);
        else if (finished && (is_passed || !stream_copies_out(flight)))
            settle(flight, flight->late_error);
        else if (finished && stream_error)
            settle(flight, stream_error);
        else
            return false;
    }
    if (is_passed || stream_error)
        flight_free(flight);
    return true;
}

bool flight_poll(struct flight *flight) {
    struct flight *earlier =
        flight->has_barrier && !flight->is_settled ? flight->group->flights : flight;
    while (earlier != flight) {
        struct flight *next = earlier->group_next;
        if (earlier->has_collective && !poll_alone(earlier))
            return false;
        earlier = next;
    }
    return poll_alone(flight);
}

void flights_poll_oldest(coll_client *client) {
    for (struct flight *oldest; (oldest = client->flights.all);) {
        uint32_t cell = oldest->cell_index;
        flight_poll(oldest);
        if (client->flights.by_cell[cell])
            break;
    }
}

void flights_poll_all(coll_client *client) {
    struct flight *flight, *next;
    DL_FOREACH_SAFE(client->flights.all, flight, next)
        flight_poll(flight);
}

void flight_take_result(struct flight *flight, uint64_t index, json_t *result) {
    struct task *task = flight->tasks[index % flight->n_tasks];
    struct error error;

    if (!task_take_result(task, result, &error)) {
        error.written = true;
        group_refuse(flight->group, &error);
        if (!flight->late_error)
            flight->late_error = error_keep(&error);
    }
    if (flight->is_replayed)
        task_report(task);
    else
        flight->n_missing_results--;
}

void flight_fail(struct flight *flight, const struct error *error) {
    if (error->epoch || task_needs_peers(flight->tasks[0]))
        group_note_break(flight->group, error);
    hold_note_failure(flight->client, flight->cell_index);
    if (flight->is_replayed) {
        group_note_unclaimed_failure(flight->group, error);
    } else if (!flight->error) {
        flight->error = error_keep(error);
        if (!flight->script)
            flight_pump(flight);
    }
}

void flights_fail_unfinished(coll_client *client, const struct error *error) {
    struct flight *flight;
    DL_FOREACH(client->flights.all, flight) {
        if (!flight->is_settled && !has_finished(flight))
            flight_fail(flight, error);
        else if (!flight->script)
            flight_pump(flight);
    }
}
