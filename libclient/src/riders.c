#include "libclient/src/riders.h"

#include <utlist.h>

#include "libclient/src/group.h"

static bool is_in_same_allocation(const struct array *a, const struct array *b) {
    return a->kind == b->kind &&
           (a->kind == ARRAY_GPU ? a->sharing == SHARING_IPC && a->first_id == b->first_id
                                 : a->kind != ARRAY_PLAIN && a->region == b->region);
}

bool rider_add(struct task *task, const struct task *next) {
    if (task->group != next->group || task->stream != next->stream ||
        task->timeout_ms != next->timeout_ms || task->copies_input || next->copies_input ||
        !operations_are_alike(&task->operation, &next->operation))
        return false;
    FOR_SEND_AND_RECV(role)
        if (!is_in_same_allocation(&task->arrays[role], &next->arrays[role]))
            return false;

    if (task->n_riders == task->most_riders) {
        uint32_t most = 4 * task->most_riders + 16;
        struct rider *riders = reallocarray(task->riders, most, sizeof(*riders));
        if (!riders)
            return false;
        task->riders = riders;
        task->most_riders = most;
    }
    task->riders[task->n_riders++] = (struct rider){
        next->operation.count, {next->arrays[ROLE_SEND].address, next->arrays[ROLE_RECV].address}};
    task->riders_count += next->operation.count;
    return true;
}

void rider_describe(const struct task *task, const struct rider *rider, struct task *own) {
    *own = *task;
    own->riders = NULL;
    own->riders_count = own->n_riders = own->most_riders = 0;
    own->joins_stream = false;
    own->operation.count = rider->count;
    FOR_SEND_AND_RECV(role) {
        struct array *array = &own->arrays[role];
        struct layout layout = operation_layout(&own->operation, role);
        array->address = rider->addresses[role_is_output(role)];
        array->bytes = layout_total(&layout) * dtype_size(own->operation.dtype);
        array->offset = rider_offset(task, rider, role);
        own->extents[role] =
            (struct extent){(uintptr_t)array->address, (uintptr_t)array->address + array->bytes};
    }
}

bool riders_dismount(struct task **tasks, struct error *error) {
    struct task *task, *next;

    DL_FOREACH_SAFE(*tasks, task, next) {
        for (; task->n_riders; task->n_riders--) {
            const struct rider *last = &task->riders[task->n_riders - 1];
            struct task *own = client_allocate(task->group->client, sizeof(*own));
            if (!own)
                return error_no_memory(error);
            rider_describe(task, last, own);
            group_ref(own->group);
            FOR_SEND_AND_RECV(role)
                if (own->arrays[role].region)
                    own->arrays[role].region->n_users++;
            task->riders_count -= last->count;
            DL_APPEND_ELEM(*tasks, task, own);
        }
    }
    return true;
}
