/* Publishing a value and fetching values. */
#include "daemon/groups/value.h"
#include "daemon/operations/collect.h"

/* Only a whole copy becomes the new version. */
static bool commit(struct match *match, struct error *error) {
    const struct request *request = match->requests[0];
    const struct collection *collection = match->state;
    struct value_content content = {.dtype = match->operation->dtype,
                                    .count = collection->value_starts[1],
                                    .height = match->operation->height,
                                    .width = match->operation->width,
                                    .data = collection->values,
                                    .rows = collection->rows};
    uint64_t version = value_publish(request->member, request->description->name, &content, error);
    if (version)
        match_report(match, json_pack("{so}", "version", json_uint(version)));
    return version;
}

const struct procedure publish_procedure = {
    (match_stage *const[]){collect_lay_out, collect_rows, collect_scan_rows, collect_check_rows,
                           collect_values, commit, NULL},
    sizeof(struct collection), collection_clear};

/* The arrays of the versions that were current when the fetch began. */
struct fetch {
    uint32_t n;
    struct buffer **arrays;
    uint64_t *starts; /* in the output */
};

static void clear_fetch(void *state) {
    struct fetch *fetch = state;
    for (uint32_t i = 0; i < fetch->n; i++)
        buffer_unref(fetch->arrays[i]);
    free(fetch->arrays);
    free(fetch->starts);
}

/* Returns the array's offset. */
static json_t *add_array(struct fetch *fetch, struct buffer *array, size_t element_size) {
    uint64_t start = align_up(fetch->starts[fetch->n], element_size);
    fetch->arrays[fetch->n] = buffer_ref(array);
    fetch->starts[fetch->n++] = start;
    fetch->starts[fetch->n] = start + array->size;
    return json_uint(start);
}

static bool choose_versions(struct match *match, struct error *error) {
    const struct request *request = match->requests[0];
    const struct description *description = request->description;
    struct fetch *fetch = match->state;
    json_auto_t *described = json_array();

    fetch->arrays = calloc(2 * description->n_values + 1, sizeof(struct buffer *));
    fetch->starts = calloc(2 * description->n_values + 1, sizeof(uint64_t));
    if (!fetch->arrays || !fetch->starts)
        return error_no_memory(error);
    for (uint32_t i = 0; i < description->n_values; i++) {
        const struct value *value = value_find(request->member->group, &description->values[i]);
        const struct value_content *content = &value->content;
        if (content->data->error) {
            *error = *content->data->error;
            return error_prefix(error, "value \"%s\" of rank %u: ", value->name, value->rank);
        }
        json_t *json = value_to_json(value);
        if (content->rows)
            json_object_set_new(json, "rows_offset",
                                add_array(fetch, content->rows, sizeof(int64_t)));
        json_object_set_new(json, "offset",
                            add_array(fetch, content->data, dtype_size(content->dtype)));
        json_array_append_new(described, json);
    }

    uint64_t size = fetch->starts[fetch->n];
    if (!match_check_capacity(match, size, "bytes", error))
        return false;
    match_report(match, json_pack("{sO so}", "values", described, "size", json_uint(size)));
    return true;
}

static bool copy_out(struct match *match, struct error *error) {
    const struct fetch *fetch = match->state;
    struct job *job = job_new((struct transfer){DTYPE_UINT8, .gathers = true, .packs = true,
                                                .n_sources = fetch->n, .n_targets = 1});
    for (uint32_t i = 0; job && i < fetch->n; i++)
        job_set_source(job, i, port_of(fetch->arrays[i]),
                       (struct layout){1, fetch->arrays[i]->size});
    if (job)
        job_set_target(job, 0, match->requests[0]->ports[ROLE_RECV],
                       (struct layout){fetch->n, 0, fetch->starts});
    return match_run(match, job, true, error);
}

const struct procedure fetch_procedure = {(match_stage *const[]){choose_versions, copy_out, NULL},
                                          sizeof(struct fetch), clear_fetch};
