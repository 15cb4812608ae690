#include "libclient/src/staging.h"

#include <string.h>

#include "libclient/src/client.h"
#include "libclient/src/script.h"

#define CELL_ROOM_BYTES (8 * KiB)
#define BLOCK_BYTES MiB /* stays in the cache between the copy and the combine */
#define BLOCKS_END (STAGING_BLOCKS * BLOCK_BYTES)

#define ALIGNMENT 64

bool staging_open(coll_client *client, struct error *error) {
    struct host_staging *staging = &client->staging;
    if (staging->is_open)
        return true;
    HOLD(&client->setup);
    if (!staging->is_open)
        staging->is_open = region_create(client, &staging->region, "colld-staging",
                                         BLOCKS_END + RING_CELLS * CELL_ROOM_BYTES, NULL, error);
    return staging->is_open;
}

void staging_clear(struct host_staging *staging) {
    region_unmap(&staging->region);
}

void staging_take_room(struct host_staging *staging, struct task *task, uint32_t cell) {
    task->host_room =
        (struct room){&staging->region, BLOCKS_END + cell * CELL_ROOM_BYTES, CELL_ROOM_BYTES};
    if (staging_need(task, ARRAY_PLAIN) > CELL_ROOM_BYTES && ~staging->taken_blocks) {
        uint64_t block = (uint64_t)__builtin_ctzll(~staging->taken_blocks);
        staging->taken_blocks |= UINT64_C(1) << block;
        task->host_room = (struct room){&staging->region, block * BLOCK_BYTES, BLOCK_BYTES};
    }
}

void staging_return_room(struct host_staging *staging, struct task *task) {
    if (task->host_room.size == BLOCK_BYTES)
        staging->taken_blocks &= ~(UINT64_C(1) << task->host_room.offset / BLOCK_BYTES);
    task->host_room = (struct room){0};
}

static bool is_staged_as(const struct array *array, enum array_kind kind) {
    return array->is_staged && array->kind == kind;
}

static bool has_window(const struct task *task, enum role role) {
    return task->window && task->arrays[role].is_staged && role != ROLE_SCALE;
}

uint64_t staging_need(const struct task *task, enum array_kind kind) {
    uint64_t need = 0;
    for (enum role role = 0; role < N_ROLES; role++)
        if (is_staged_as(&task->arrays[role], kind))
            need += align_up(task->arrays[role].bytes, ALIGNMENT);
    return need;
}

/* The bytes that a window of one element takes. */
static uint64_t window_unit(const struct task *task, enum role role) {
    return operation_window_blocks(&task->operation, role) *
           operation_element_size(&task->operation, role);
}

/* UINT64_MAX if any window will do, and 0 if none. */
static uint64_t widest_window(const struct task *task, enum array_kind kind, uint64_t room,
                              uint64_t limit) {
    uint64_t unit = 0, padding = (uint64_t)N_ROLES * ALIGNMENT;
    for (enum role role = ROLE_SCALE + 1; role < N_ROLES; role++)
        unit += is_staged_as(&task->arrays[role], kind) ? window_unit(task, role) : 0;
    if (!unit || !room)
        return UINT64_MAX;
    uint64_t window = MIN((room - MIN(room, padding)) / unit, MAX(limit / unit, 1));
    return window < ALIGNMENT ? window : window / ALIGNMENT * ALIGNMENT;
}

static bool fits_whole(const struct task *task, enum array_kind kind, uint64_t room,
                       uint64_t limit) {
    return !room || staging_need(task, kind) <= MIN(room, MAX(limit, ALIGNMENT));
}

static void place(struct task *task, enum array_kind kind, struct room room) {
    for (enum role role = 0; role < N_ROLES; role++) {
        struct array *array = &task->arrays[role];
        if (!is_staged_as(array, kind))
            continue;
        array->region = room.region;
        array->offset = room.offset;
        room.offset +=
            align_up(has_window(task, role) ? task->window * window_unit(task, role) : array->bytes,
                     ALIGNMENT);
    }
}

bool staging_arrange(struct task *task, uint64_t limit, struct error *error) {
    uint64_t gpu_room = task->gpu_room.size, host_room = task->host_room.size;

    limit = limit ? limit : UINT64_MAX;
    task->window = 0;
    if (!fits_whole(task, ARRAY_GPU, gpu_room, limit) ||
        !fits_whole(task, ARRAY_PLAIN, host_room, limit)) {
        task->window = MIN(widest_window(task, ARRAY_GPU, gpu_room, limit),
                           widest_window(task, ARRAY_PLAIN, host_room, limit));
        if (!task->window)
            return error_set(error, ERROR_LIMIT,
                             "too many operations are being staged for a group of this size");
    }
    place(task, ARRAY_GPU, task->gpu_room);
    place(task, ARRAY_PLAIN, task->host_room);
    return true;
}

bool staging_has_output(const struct task *task) {
    return task->arrays[ROLE_RECV].is_staged || task->arrays[ROLE_RECV_ROWS].is_staged;
}

/* The arrays of a dense operation move together, and the others' one after another. */
static bool moves_in_lockstep(const struct task *task) {
    return methods[task->operation.method].family == FAMILY_DENSE;
}

static uint32_t count_windows(const struct task *task, const struct layout *layout) {
    return (uint32_t)divide_up(layout_longest(layout), task->window);
}

uint32_t staging_rounds(const struct task *task) {
    uint32_t n = 0;
    for (enum role role = 0; role < N_ROLES; role++) {
        struct layout layout = operation_layout(&task->operation, role);
        uint32_t own = has_window(task, role) ? count_windows(task, &layout) : 0;
        n = moves_in_lockstep(task) ? MAX(n, own) : n + own;
    }
    return MAX(n, 1);
}

struct movement {
    const struct task *task;
    uint32_t round;
    bool is_outward;
};

static void copy(const struct movement *movement, const struct array *array, uint64_t own_offset,
                 uint64_t staged_offset, uint64_t bytes) {
    char *own = array->address + own_offset;
    char *staged = array->region->base + array->offset + staged_offset;
    struct step step = {STEP_COPY, .to = staged, .from = own, .bytes = bytes};

    if (movement->is_outward)
        step = (struct step){
            STEP_COPY, movement->round + 1, movement->task->flight->cell, own, staged, bytes};
    if (array->kind == ARRAY_PLAIN)
        memcpy(step.to, step.from, bytes);
    else if (bytes)
        script_add(movement->task->script, step);
}

static void copy_window(const struct movement *movement, enum role role,
                        const struct layout *layout, uint32_t index) {
    const struct task *task = movement->task;
    uint64_t size = operation_element_size(&task->operation, role), start = index * task->window;

    for (uint32_t block = 0; block < layout->n_blocks; block++) {
        uint64_t length = layout_length(layout, block);
        if (start < length)
            copy(movement, &task->arrays[role], (layout_start(layout, block) + start) * size,
                 block * task->window * size, MIN(task->window, length - start) * size);
    }
}

static void move(struct movement movement, bool blind) {
    const struct task *task = movement.task;
    /* Not knowing how much of an output will be written, a stream copies all of it both ways. */
    bool keeps_outputs = blind && method_is_open_ended(task->operation.method);
    int64_t index = movement.round;

    for (enum role role = 0; role < N_ROLES; role++) {
        if (!task->arrays[role].is_staged)
            continue;
        bool moves =
            role_is_output(role) ? movement.is_outward || keeps_outputs : !movement.is_outward;
        struct layout layout =
            blind ? operation_layout(&task->operation, role) : task_final_layout(task, role);
        if (!has_window(task, role)) {
            if (moves && movement.round == 0)
                copy(&movement, &task->arrays[role], 0, 0,
                     layout_total(&layout) * operation_element_size(&task->operation, role));
            continue;
        }
        if (moves && index >= 0)
            copy_window(&movement, role, &layout, (uint32_t)index);
        index -= moves_in_lockstep(task) ? 0 : count_windows(task, &layout);
    }
}

void staging_copy_in(const struct task *task, uint32_t round, bool blind) {
    move((struct movement){task, round, false}, blind);
}

void staging_copy_out(const struct task *task, uint32_t round, bool blind) {
    move((struct movement){task, round, true}, blind);
}
