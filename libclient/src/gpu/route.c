#include <utlist.h>

#include "libclient/src/gpu/export.h"
#include "libclient/src/gpu/journey.h"
#include "libclient/src/group.h"
#include "libclient/src/household.h"
#include "libclient/src/riders.h"

/* An operation that may be given a narrower window than its GPU arrays need gets at least this. */
#define LEAST_ROOM_FOR_WINDOWS (68 * KiB)
#define ROOM_ALIGNMENT 256

static bool touch_each_other(struct task *tasks) {
    struct footprint footprint = {0};
    for (struct task *task = tasks; task && tasks->next; task = task->next) {
        if (footprint_collides(&footprint, task->extents))
            return true;
        footprint_add(&footprint, task->extents);
    }
    return false;
}

/* The same on every rank where the parameters allow, since a mixture is the slowest route. */
static uint64_t payload_of(const struct task *task) {
    const struct operation *operation = &task->operation;
    if (operation->method == METHOD_GATHER || operation->method == METHOD_SCATTER)
        return operation->count * operation->size * dtype_size(operation->dtype);
    return MAX(task->arrays[ROLE_SEND].bytes + task->arrays[ROLE_SEND_ROWS].bytes,
               task->arrays[ROLE_RECV].bytes + task->arrays[ROLE_RECV_ROWS].bytes);
}

/* Hints come at any time, so they may only steer what has the same bits on every route. */
static bool is_known_to_need_nccl(const struct task *task) {
    const struct operation *operation = &task->operation;
    return task->group->hints & HINT_SPREAD && (!method_takes(operation->method, P(OP)) ||
                                                (operation->size <= 2 && operation->op == OP_SUM &&
                                                 operation->scaling == SCALING_NONE));
}

/* The payload up to which the host's slot is quicker than switching to colld-gpu's context. Each
 * rank's copies add to the first, and MPS takes the cost out of the second, unless a launch of
 * NCCL follows. */
static uint64_t slot_threshold(const struct task *task, const struct device *device) {
    if (device->is_under_mps && !is_known_to_need_nccl(task))
        return 16 * KiB;
    return task->operation.size <= 2 ? MiB : MAX(256 * KiB / task->operation.size, 4 * KiB);
}

static void stage_gpu_arrays(struct task *task) {
    for (enum role role = 0; role < N_ROLES; role++)
        if (task->arrays[role].kind == ARRAY_GPU)
            task->arrays[role].is_staged = !task->arrays[role].region;
}

static uint64_t room_wanted(const struct task *task) {
    uint64_t need = staging_need(task, ARRAY_GPU), limit = task->group->staging_bytes;
    bool may_be_narrowed = task_has(task, ARRAY_PLAIN) || (limit && limit < need);
    return need && may_be_narrowed ? MAX(need, LEAST_ROOM_FOR_WINDOWS) : need;
}

/* colld buffers only what is in host memory. A receive takes the route that its send will. */
static bool needs_slot(const struct task *task) {
    return task->group->flags & COLL_BUFFER_SENDS &&
           methods[task->operation.method].family == FAMILY_PAIR &&
           payload_of(task) <= MAX_BUFFERED_BYTES;
}

static bool fits_slot(struct task *tasks, struct leg *leg) {
    uint64_t payload = 0, exempt = 0, room = 0, threshold = UINT64_MAX;

    for (struct task *task = tasks; task; task = task->next) {
        if (task->script != &leg->lane->script)
            continue;
        stage_gpu_arrays(task);
        payload += payload_of(task);
        if (task->n_riders)
            payload += payload_of(task) / task->operation.count * task->riders_count;
        exempt += needs_slot(task) ? payload_of(task) : 0;
        room += room_wanted(task);
        threshold = MIN(threshold, slot_threshold(task, leg->lane->device));
        if (task->group->route != COLL_ROUTE_AUTO || payload - exempt > threshold ||
            room > LARGE_SLOT_BYTES)
            return false;
    }
    leg->slot_payload = payload;
    return true;
}

/* In place, both arrays must lie in one buffer for colld to know that they are the same memory. */
static struct array span_of(const struct task *task, enum role role) {
    struct array span = task->arrays[role];
    for (const struct array *other = task->arrays; other < task->arrays + N_ROLES; other++) {
        char *end = span.address + span.bytes, *other_end = other->address + other->bytes;
        if (other->kind != ARRAY_GPU || other->address >= end || span.address >= other_end)
            continue;
        span.first_id = other->address < span.address ? other->first_id : span.first_id;
        span.last_id = other_end > end ? other->last_id : span.last_id;
        span.address = MIN(span.address, other->address);
        span.bytes = (uint64_t)(MAX(end, other_end) - span.address);
    }
    return span;
}

/* Takes the export that the operation before it has, if that is the right one. */
static bool share_export(struct task *task, enum role role) {
    const struct task *before = task_before(task);
    struct array *array = &task->arrays[role];

    if (before && before->script == task->script && array->sharing == SHARING_IPC &&
        before->arrays[role].first_id == array->first_id &&
        (array->region = before->arrays[role].region))
        array->region->n_users++;
    return array->region;
}

static bool export_arrays(struct task *task, const struct lane *lane, struct error *error) {
    for (enum role role = 0; role < N_ROLES; role++) {
        struct array *array = &task->arrays[role];
        if (array->kind != ARRAY_GPU || array->region || task->group->route == COLL_ROUTE_STAGED ||
            (role == ROLE_SEND && task->copies_input))
            continue;
        if (!share_export(task, role)) {
            struct array span = span_of(task, role);
            if (!export_use(lane, &span, &array->region, error))
                return false;
        }
        array->is_staged = !array->region;
        array->offset = array->region ? (uint64_t)(array->address - array->region->base) : 0;
    }
    stage_gpu_arrays(task);
    return true;
}

/* Those that want less than an even share get it, and the others share the rest. */
static bool share_out(struct task *tasks, struct lane *lane, bool uses_slot, struct error *error) {
    uint64_t capacity = uses_slot ? LARGE_SLOT_BYTES : GPU_STAGING_BYTES, total = 0, n = 0;
    struct task *task;

    DL_FOREACH(tasks, task) {
        if (task->script == &lane->script && (task->gpu_room.size = room_wanted(task))) {
            total += task->gpu_room.size;
            n++;
        }
    }
    if (!n)
        return true;
    struct region *region = uses_slot ? lane_slot(lane, total, error) : lane_staging(lane, error);
    if (!region)
        return false;

    uint64_t even = capacity / n, rest = capacity, n_large = n, offset = 0;
    DL_FOREACH(tasks, task) {
        if (task->script == &lane->script && task->gpu_room.size && task->gpu_room.size <= even) {
            rest -= task->gpu_room.size;
            n_large--;
        }
    }
    DL_FOREACH(tasks, task) {
        uint64_t size = task->gpu_room.size;
        if (task->script != &lane->script || !size)
            continue;
        if (total > capacity && size > even)
            size = MIN(size, rest / MAX(n_large, 1) / ROOM_ALIGNMENT * ROOM_ALIGNMENT);
        task->gpu_room = (struct room){region, offset, size};
        offset += size;
    }
    return true;
}

/* Pieces of virtual memory can be part of several buffers, which colld takes for separate memory.
 */
static bool hides_from_daemon(const struct task *task) {
    for (enum role role = 0; role < N_ROLES; role++)
        if (task->arrays[role].is_staged || task->arrays[role].sharing == SHARING_VMM)
            return true;
    return false;
}

static const char *find_reason_to_drive(const struct submission *submission) {
    unsigned n_with_windows = 0;

    if (submission->orders_by_hand)
        return "operations of the bundle depend on each other through staged or virtual memory";
    for (const struct task *task = submission->tasks; task; task = task->next) {
        if (!task->is_on_stream)
            continue;
        if (task_has(task, ARRAY_PLAIN))
            return "it mixes GPU memory with host memory that is neither pinned nor from "
                   "coll_alloc";
        if (task->window && method_is_open_ended(task->operation.method) &&
            staging_has_output(task))
            return "its output has no fixed length, and is too large to be staged at once";
        if (task->window && n_with_windows++)
            return "several operations of the bundle are too large to be staged at once";
        if (household_company(task) != COMPANY_NONE)
            return "this process holds other ranks of the group, which are not in the bundle";
    }
    return NULL;
}

static void note_waits(struct task *tasks, bool streams_wait) {
    for (struct task *task = tasks; task; task = task->next)
        household_note_wait(task, streams_wait && task->is_on_stream &&
                                      task->operation.method != METHOD_PUBLISH);
}

static bool arrange(struct journey *journey, bool keeps_to_limits, struct error *error) {
    for (struct task *task = journey->submission->tasks; task; task = task->next)
        if (task->gpu_room.size &&
            !staging_arrange(task, keeps_to_limits ? task->group->staging_bytes : 0, error))
            return false;
    note_waits(journey->submission->tasks, true);
    journey->why_driven = find_reason_to_drive(journey->submission);
    note_waits(journey->submission->tasks, !journey->why_driven);
    return true;
}

/* True if colld is to have all the arrays themselves, and so keeps the order of their uses too.
 * Otherwise some may have been exported already. */
static bool export_for_riders(struct journey *journey) {
    struct task *tasks = journey->submission->tasks, *task = tasks;
    struct error ignored;

    while (task && !task->n_riders)
        task = task->next;
    if (!task || journey->is_captured)
        return false;
    for (const struct leg *leg = journey->legs; leg < journey->legs + journey->n_legs; leg++)
        if (fits_slot(tasks, &(struct leg){leg->lane}))
            return false;
    DL_FOREACH(tasks, task)
        if (task->is_on_stream &&
            (!export_arrays(task, journey_leg_of(journey, task->script)->lane, &ignored) ||
             hides_from_daemon(task)))
            return false;
    return true;
}

static bool route_each_task(struct journey *journey, struct error *error) {
    struct submission *submission = journey->submission;
    bool are_dependent = touch_each_other(submission->tasks);
    struct task *task;

    for (struct leg *leg = journey->legs; leg < journey->legs + journey->n_legs; leg++) {
        bool uses_slot = !are_dependent && fits_slot(submission->tasks, leg);
        DL_FOREACH(submission->tasks, task)
            if (!uses_slot && task->script == &leg->lane->script &&
                !export_arrays(task, leg->lane, error))
                return false;
        if (!share_out(submission->tasks, leg->lane, uses_slot, error))
            return false;
    }
    DL_FOREACH(submission->tasks, task)
        submission->orders_by_hand |=
            are_dependent && task->is_on_stream && hides_from_daemon(task);
    return true;
}

bool journey_choose_routes(struct journey *journey, struct error *error) {
    return (export_for_riders(journey) || (riders_dismount(&journey->submission->tasks, error) &&
                                           route_each_task(journey, error))) &&
           arrange(journey, true, error) &&
           (!journey->is_captured || !journey->why_driven || arrange(journey, false, error));
}

bool gpu_register(coll_group *group, struct array *array, struct error *error) {
    BESIDE_CAPTURES;
    struct device *device = device_for(group->client, NULL, array->device, error);
    if (!device)
        return false;
    IN_CONTEXT(device->context);
    struct lane *lane =
        lane_take(device, lane_worker_for(group, device), CU_STREAM_PER_THREAD, error);
    if (!lane)
        return false;
    bool succeeded =
        (group->route != COLL_ROUTE_AUTO || lane_slot(lane, 2 * MIN(array->bytes, MiB), error)) &&
        (group->route == COLL_ROUTE_STAGED || export_use(lane, array, &array->region, error)) &&
        (array->region || lane_staging(lane, error));
    lane_return(lane);
    return succeeded;
}
