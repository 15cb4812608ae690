#include "libclient/src/task.h"

#include <string.h>

#include "libclient/src/gpu/gpu.h"
#include "libclient/src/household.h"

struct task *task_new(coll_group *group, enum method method) {
    struct task *task = client_allocate(group->client, sizeof(*task));
    if (task)
        *task = (struct task){.operation = {.method = method,
                                            .dtype = DTYPE_UINT8,
                                            .rank = group->rank,
                                            .size = group->size},
                              .group = group_ref(group),
                              .timeout_ms = group->timeout_ms};
    return task;
}

void task_free(struct task *task) {
    struct spares *spares = &task->group->client->spares;

    household_note_wait(task, false);
    for (enum role role = 0; role < N_ROLES; role++)
        if (task->arrays[role].region && !task->arrays[role].is_staged)
            task->arrays[role].region->n_users--;
    group_unref(task->group);
    free((void *)task->operation.send_starts);
    free((void *)task->operation.recv_starts);
    free(task->result_starts);
    free(task->riders);
    free(task->name);
    json_decref(task->extra);
    json_decref(task->result);
    spares_give(spares, task);
}

bool array_identify(coll_client *client, struct array *array, coll_stream stream,
                    struct error *error) {
    if (!array->address)
        return error_set(error, ERROR_INVALID, "is NULL");
    array->region = allocation_use(client, array->address);
    if (!array->region) {
        array->kind = ARRAY_PLAIN;
        if (!gpu_identify(array, stream, error))
            return false;
        array->is_staged = array->kind == ARRAY_PLAIN;
        return true;
    }
    array->kind = ARRAY_SHARED;
    array->allocation_start = array->region->base;
    array->allocation_end = array->region->base + array->region->size;
    array->offset = (uint64_t)(array->address - array->region->base);
    return array->bytes <= array->region->size - array->offset ||
           error_set(error, ERROR_INVALID, "needs %zu bytes, but its allocation has only %zu left",
                     (size_t)array->bytes, (size_t)(array->region->size - array->offset));
}

static bool identify_as(struct array *array, const struct array *known) {
    if (array->address < known->allocation_start || array->address >= known->allocation_end ||
        array->bytes > (uint64_t)(known->allocation_end - array->address))
        return false;
    char *address = array->address;
    uint64_t bytes = array->bytes;
    *array = *known;
    array->address = address;
    array->bytes = bytes;
    if (array->region) {
        array->region->n_users++;
        array->offset = (uint64_t)(address - array->region->base);
    }
    return true;
}

bool task_check(struct task *task, const struct task *previous, struct error *error) {
    uint64_t bytes[N_ROLES], total = 0;

    if (!operation_check(&task->operation, bytes, error))
        return false;
    for (enum role role = 0; role < N_ROLES; role++) {
        struct array *array = &task->arrays[role];
        array->bytes = bytes[role];
        if (!array->bytes)
            continue;
        if (!(previous && identify_as(array, &previous->arrays[role])) &&
            !array_identify(task->group->client, array, task->stream, error))
            return error_prefix(error, "\"%s\" ", param_name(role_params[role]));
        task->extents[role].start = (uintptr_t)array->address;
        task->extents[role].end = (uintptr_t)array->address + array->bytes;
        total += array->bytes;
    }
    /* Without any elements it must still be captured with its stream. */
    task->is_on_stream = task_has(task, ARRAY_GPU) || (!total && task->stream && gpu_is_in_use());
    if (task->operation.method == METHOD_ALL_TO_ALL &&
        task->arrays[ROLE_SEND].address == task->arrays[ROLE_RECV].address && task_copy_input(task))
        return true;
    return operation_check_overlap(&task->operation, task->extents[ROLE_SEND].start,
                                   task->extents[ROLE_RECV].start, error);
}

bool task_copy_input(struct task *task) {
    task->copies_input =
        task->group->flags & COLL_COPY_OVERLAPS && task->arrays[ROLE_SEND].kind != ARRAY_SHARED;
    if (task->copies_input)
        task->extents[ROLE_SEND] = (struct extent){0};
    return task->copies_input;
}

bool task_has(const struct task *task, enum array_kind kind) {
    for (enum role role = 0; role < N_ROLES; role++)
        if (task->arrays[role].kind == kind)
            return true;
    return false;
}

json_t *task_to_json(const struct task *task) {
    json_t *params = operation_to_json(&task->operation);

    json_object_set_new(params, "group", json_string(task->group->name));
    if (task->timeout_ms)
        json_object_set_new(params, "timeout_ms", json_uint(task->timeout_ms));
    if (task->name)
        json_object_set_new(params, "name", json_string(task->name));
    if (task->extra)
        json_object_update(params, task->extra);
    for (enum role role = 0; role < N_ROLES; role++) {
        const struct array *array = &task->arrays[role];
        bool has_window = array->is_staged && task->window && role != ROLE_SCALE;
        if (array->region)
            json_object_set_new(params, param_name(role_params[role]),
                                json_pack("{so so so*}", "buffer", json_uint(array->region->buffer),
                                          "offset", json_uint(array->offset), "window",
                                          has_window ? json_uint(task->window) : NULL));
    }
    return json_pack("{ss so}", "method", methods[task->operation.method].name, "params", params);
}

bool task_take_result(struct task *task, json_t *result, struct error *error) {
    json_decref(task->result);
    task->result = json_incref(result);
    if (methods[task->operation.method].family != FAMILY_DENSE)
        return true;

    struct operation matched = task->operation;
    free(task->result_starts);
    matched.recv_starts = task->result_starts =
        starts_from_json(json_object_get(result, "counts"), "counts", matched.size, error);
    /* An input that has been staged whole may overlap anything. */
    return task->result_starts &&
           (!task->window || operation_check_overlap(&matched, task->extents[ROLE_SEND].start,
                                                     task->extents[ROLE_RECV].start, error));
}

struct layout task_final_layout(const struct task *task, enum role role) {
    struct operation final = task->operation;
    if (task->result_starts)
        final.recv_starts = task->result_starts;
    else if (task->result)
        final.capacity = json_member_uint(task->result, final.width ? "count" : "size");
    return operation_layout(&final, role);
}

static void report_value(coll_value *value, const json_t *json, char *memory) {
    const char *dtype = json_member_string(json, "dtype");

    value->version = json_member_uint(json, "version");
    for (value->dtype = 0; strcmp(dtype, dtype_names[value->dtype]) != 0;)
        value->dtype++;
    value->count = json_member_uint(json, "count");
    value->data = memory ? memory + json_member_uint(json, "offset") : NULL;
    value->sparse = (coll_sparse){0};
    if (json_member_uint(json, "width"))
        value->sparse = (coll_sparse){
            json_member_uint(json, "height"), json_member_uint(json, "width"),
            json_member_uint(json, "rows"),
            memory ? (int64_t *)(memory + json_member_uint(json, "rows_offset")) : NULL,
            value->data};
}

void task_report(const struct task *task) {
    const struct report *report = &task->report;
    json_t *entry;
    size_t i;

    if (report->counts)
        json_array_foreach(json_object_get(task->result, "counts"), i, entry)
            report->counts[i] = (size_t)json_integer_value(entry);
    if (report->sparse) {
        report->sparse->height = task->operation.height;
        report->sparse->width = task->operation.width;
        report->sparse->n_rows = json_member_uint(task->result, "count");
    }
    if (report->version)
        *report->version = json_member_uint(task->result, "version");
    if (report->values)
        json_array_foreach(json_object_get(task->result, "values"), i, entry)
            report_value(&report->values[i], entry, report->fetched);
    if (report->json)
        *report->json = json_deep_copy(task->result);
}
