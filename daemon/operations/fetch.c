/* Fetching values: choose the versions, pull those that other nodes hold, and copy all out. */
#include "daemon/cluster/catalogue.h"
#include "daemon/groups/epoch.h"
#include "daemon/operations/match.h"

/* The arrays of the versions that were current when the fetch began. */
struct fetch {
    uint32_t n;
    struct stored_array *arrays;
    uint64_t *starts; /* in the output */
    json_t *result;

    json_t *identities; /* for each array that begins a value of another node; otherwise null */
    struct stored_array *pulled;
    uint64_t *pulled_starts;
};

static void clear_fetch(void *state) {
    struct fetch *fetch = state;
    for (uint32_t i = 0; i < fetch->n; i++)
        buffer_unref(fetch->arrays[i].port.buffer);
    free(fetch->arrays);
    free(fetch->starts);
    free(fetch->pulled);
    free(fetch->pulled_starts);
    json_decref(fetch->result);
    json_decref(fetch->identities);
}

static json_t *add_value(struct fetch *fetch, const struct value *value) {
    const struct value_content *content = &value->content;
    uint32_t end = fetch->n + value_list_arrays(value, fetch->arrays + fetch->n);
    json_t *json = value_to_json(value),
           *identity = content->data ? json_null() : value_identify(value);

    for (; fetch->n < end; fetch->n++, identity = json_null()) {
        bool is_rows = fetch->n + 1 < end;
        uint64_t *start = &fetch->starts[fetch->n];
        *start = align_up(*start, is_rows ? sizeof(int64_t) : dtype_size(content->dtype));
        start[1] = *start + fetch->arrays[fetch->n].size;
        json_object_set_new(json, is_rows ? "rows_offset" : "offset", json_uint(*start));
        json_array_append_new(fetch->identities, identity);
    }
    return json;
}

static bool choose_versions(struct match *match, struct error *error) {
    const struct request *request = match->requests[0];
    const struct description *description = request->description;
    size_t most_arrays = 2 * (size_t)description->n_values + 1;
    struct fetch *fetch = match->state;
    json_auto_t *described = json_array();

    *fetch = (struct fetch){.arrays = calloc(most_arrays, sizeof(struct stored_array)),
                            .starts = calloc(most_arrays, sizeof(uint64_t)),
                            .identities = json_array(),
                            .pulled = calloc(most_arrays, sizeof(struct stored_array)),
                            .pulled_starts = calloc(most_arrays, sizeof(uint64_t))};
    if (!fetch->arrays || !fetch->starts || !fetch->pulled || !fetch->pulled_starts)
        return error_no_memory(error);
    for (uint32_t i = 0; i < description->n_values; i++) {
        const struct value *value = value_find(request->member->group, &description->values[i]);
        if (value->content.data && value->content.data->error) {
            *error = *value->content.data->error;
            return error_prefix(error, "value \"%s\" of rank %u: ", value->name, value->rank);
        }
        json_array_append_new(described, add_value(fetch, value));
    }
    uint64_t size = fetch->starts[fetch->n];
    match->fetched_bytes = size;
    fetch->result = json_pack("{sO so}", "values", described, "size", json_uint(size));
    return match_check_capacity(match, size, "bytes", error);
}

static bool is_held_by(const struct stored_array *array, uint32_t node) {
    return array->port.is_remote && array->port.node == node;
}

/* Runs once for each node that holds some, whose arrays then lie in a copy on this one. */
static bool pull_from_next_node(struct match *match, struct error *error) {
    const struct request *request = match->requests[0];
    struct fetch *fetch = match->state;
    uint32_t first = 0, n = 0;
    bool on_gpu = false;

    while (first < fetch->n && !fetch->arrays[first].port.is_remote)
        first++;
    if (first == fetch->n)
        return true;
    uint32_t node = fetch->arrays[first].port.node;
    json_auto_t *identities = json_array();
    for (uint32_t i = first; i < fetch->n; i++) {
        if (!is_held_by(&fetch->arrays[i], node))
            continue;
        if (json_is_object(json_array_get(fetch->identities, i)))
            json_array_append(identities, json_array_get(fetch->identities, i));
        on_gpu |= fetch->arrays[i].port.is_on_gpu;
        fetch->pulled_starts[n + 1] = fetch->pulled_starts[n] + fetch->arrays[i].size;
        fetch->pulled[n++] = fetch->arrays[i];
    }
    struct buffer *copy = buffer_allocate(match_user(match), on_gpu ? request->gpu : NO_GPU,
                                          fetch->pulled_starts[n], error);
    if (!copy)
        return false;
    for (uint32_t i = first, k = 0; i < fetch->n; i++) {
        if (is_held_by(&fetch->arrays[i], node)) {
            fetch->arrays[i].port = port_of(buffer_ref(copy));
            fetch->arrays[i].port.offset = fetch->pulled_starts[k++];
        }
    }
    struct job *job = catalogue_pull(request->member->group, TAKE(identities), fetch->pulled, n,
                                     fetch->pulled_starts, copy);
    buffer_unref(copy);
    match->next_stage--;
    return match_run(match, job, false, error);
}

static bool copy_out(struct match *match, struct error *error) {
    struct fetch *fetch = match->state;
    struct job *job = job_new((struct transfer){DTYPE_UINT8, .gathers = true, .packs = true,
                                                .n_sources = fetch->n, .n_targets = 1});
    match_report(match, TAKE(fetch->result));
    for (uint32_t i = 0; job && i < fetch->n; i++)
        job_set_source(job, i, fetch->arrays[i].port, (struct layout){1, fetch->arrays[i].size});
    if (job)
        job_set_target(job, 0, match->requests[0]->ports[ROLE_RECV],
                       (struct layout){fetch->n, 0, fetch->starts});
    return match_run(match, job, true, error);
}

/* A version has gone before its holder was asked for it. */
static bool must_choose_again(const struct match *match) {
    const struct member *member = match->requests[0]->member;
    return match->error->kind == ERROR_NOT_FOUND && !match->is_cancelled &&
           member->epoch == match->epoch;
}

const struct procedure fetch_procedure = {
    (match_stage *const[]){choose_versions, pull_from_next_node, copy_out, NULL},
    sizeof(struct fetch), clear_fetch, must_choose_again};
