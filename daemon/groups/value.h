/* A group's published values, and the fetches that wait for them. A version's storage never
 * changes: replacing a value swaps the buffers, and readers keep the ones they started with. */
#pragma once

#include "daemon/groups/request.h"

struct value_content {
    enum dtype dtype;
    uint64_t count;             /* elements */
    uint64_t height, width;     /* width is 0 if it is dense */
    struct buffer *data, *rows; /* NULL if another node holds it, and then: */
    uint32_t node;
    int gpu;
};

struct value {
    struct value_content content;
    uint64_t version;
    uint32_t rank;
    const char *name;
    struct value_key *by_rank, *by_worker; /* the latter may be NULL */
    char *worker;
};

void value_store_free(struct value_store *store); /* accepts NULL */

/* These two take references to the buffers. The first gives it the next version. */
const struct value *value_publish(const struct member *member, const char *name,
                                  const struct value_content *content, struct error *error);
const struct value *value_install(struct group *group, uint32_t rank, const char *worker,
                                  const char *name, uint64_t version,
                                  const struct value_content *content, struct error *error);

/* After a drop, no version up to the value's is used again. */
void value_drop(struct group *group, const struct value *value);
void value_forget(struct group *group, const struct value *value);
uint64_t values_highest_dropped(const struct group *group);
void values_note_dropped(struct group *group, uint64_t version);

/* `visit` may forget the value that it is given. */
void values_visit(const struct group *group,
                  void (*visit)(const struct value *value, void *context), void *context);
bool values_are_held(const struct group *group); /* any on this node */
void values_forget_remote(struct group *group, bool as_dropped);

/* NULL unless it is there in a version that will do. */
const struct value *value_find(const struct group *group, const struct wanted_value *wanted);

json_t *value_to_json(const struct value *value);
json_t *values_to_json(const struct group *group);
json_t *values_summary(void);

/* Starts the fetch now, or when its values are there. */
void fetch_admit(struct request *request);
void fetch_stop_waiting(struct request *request);
void fetches_reconsider(struct group *group);

/* Adds the ranks whose values are missing, and names the first such value unless text is NULL. */
void fetch_find_awaited(const struct request *request, struct rank_set *awaited, char (*text)[768]);
