/* Publishing a value. */
#include "daemon/cluster/catalogue.h"
#include "daemon/operations/collect.h"

static void on_announced(void *match) {
    match_resume(match, NULL);
}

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
    const char *name = request->description->name;
    uint64_t version;

    if (catalogue_is_shared(request->member->group)) {
        version = catalogue_publish(request->member, name, &content, on_announced, match, error);
        match->busy = version;
    } else {
        const struct value *value = value_publish(request->member, name, &content, error);
        version = value ? value->version : 0;
    }
    if (version)
        match_report(match, json_pack("{so}", "version", json_uint(version)));
    return version;
}

const struct procedure publish_procedure = {
    (match_stage *const[]){collect_lay_out, collect_rows, collect_scan_rows, collect_check_rows,
                           collect_values, commit, NULL},
    sizeof(struct collection), collection_clear};
