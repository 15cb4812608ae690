#include "daemon/groups/value.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "daemon/groups/epoch.h"
#include "daemon/operations/match.h"

/* Names hold no control characters, so these keep the parts of a key apart. */
#define KEY_BYTES (2 * MAX_NAME_BYTES + 2)
#define RANK_KEY "%u\1%s"
#define WORKER_KEY "%s\2%s"

struct value_key {
    struct value *value;
    UT_hash_handle hh;
    char text[];
};

struct value_store {
    struct value_key *keys;
    struct request *fetches;
    size_t n_held;
    uint64_t highest_dropped; /* so that no version of a name is ever used twice */
};

static uint64_t n_values, n_bytes;

static struct value_store *store_of(struct group *group) {
    if (!group->values)
        group->values = calloc(1, sizeof(*group->values));
    return group->values;
}

static struct value_key *key_find(const struct value_store *store, uint32_t rank,
                                  const char *worker, const char *name, char text[KEY_BYTES]) {
    struct value_key *key = NULL;
    if (worker)
        snprintf(text, KEY_BYTES, WORKER_KEY, worker, name);
    else
        snprintf(text, KEY_BYTES, RANK_KEY, rank, name);
    if (store)
        HASH_FIND_STR(store->keys, text, key);
    return key;
}

static struct value_key *key_new(struct value *value, const char *text) {
    size_t size = strlen(text) + 1;
    struct value_key *key = calloc(1, sizeof(*key) + size);
    if (key) {
        key->value = value;
        memcpy(key->text, text, size);
    }
    return key;
}

static void key_remove(struct value_store *store, struct value_key *key) {
    if (key) {
        assert(store->keys);
        HASH_DEL(store->keys, key);
        free(key);
    }
}

static uint64_t content_bytes(const struct value_content *content) {
    return (content->data ? content->data->size : 0) + (content->rows ? content->rows->size : 0);
}

static void value_remove(struct value_store *store, struct value *value) {
    n_values -= value->content.data != NULL;
    store->n_held -= value->content.data != NULL;
    n_bytes -= content_bytes(&value->content);
    key_remove(store, value->by_rank);
    key_remove(store, value->by_worker);
    buffer_unref(value->content.data);
    buffer_unref(value->content.rows);
    free(value->worker);
    free(value);
}

void value_store_free(struct value_store *store) {
    while (store && store->keys)
        value_remove(store, store->keys->value);
    free(store);
}

const struct value *value_install(struct group *group, uint32_t rank, const char *worker_name,
                                  const char *name, uint64_t version,
                                  const struct value_content *content, struct error *error) {
    struct value_store *store = store_of(group);
    char rank_text[KEY_BYTES], worker_text[KEY_BYTES];
    struct value_key *old = key_find(store, rank, NULL, name, rank_text);
    struct value_key *namesake =
        worker_name ? key_find(store, 0, worker_name, name, worker_text) : NULL;
    /* A worker name that has moved to another rank follows the newer value. */
    bool gets_name = worker_name && (!namesake || namesake->value->version < version);

    AUTO_FREE struct value *value = malloc(sizeof(*value));
    AUTO_FREE struct value_key *by_rank = key_new(value, rank_text);
    AUTO_FREE struct value_key *by_worker = gets_name ? key_new(value, worker_text) : NULL;
    AUTO_FREE char *worker = worker_name ? strdup(worker_name) : NULL;
    if (!store || !value || !by_rank || (gets_name && !by_worker) || (worker_name && !worker)) {
        error_no_memory(error);
        return NULL;
    }

    if (gets_name && namesake)
        key_remove(store, TAKE(namesake->value->by_worker));
    if (old)
        value_remove(store, old->value);
    HASH_ADD_STR(store->keys, text, by_rank);
    if (by_worker)
        HASH_ADD_STR(store->keys, text, by_worker);
    *value = (struct value){.content = *content,
                            .version = version,
                            .rank = rank,
                            .name = strchr(by_rank->text, '\1') + 1,
                            .by_worker = TAKE(by_worker),
                            .worker = TAKE(worker)};
    value->by_rank = TAKE(by_rank);
    buffer_ref(content->data);
    buffer_ref(content->rows);
    n_values += content->data != NULL;
    store->n_held += content->data != NULL;
    n_bytes += content_bytes(content);
    return TAKE(value);
}

const struct value *value_publish(const struct member *member, const char *name,
                                  const struct value_content *content, struct error *error) {
    struct group *group = member->group;
    const struct value *old = value_find(group, &(struct wanted_value){member->rank, NULL, name});
    const struct value *namesake =
        value_find(group, &(struct wanted_value){member->rank, member->worker, name});
    uint64_t version =
        MAX(old ? old->version : values_highest_dropped(group), namesake ? namesake->version : 0);
    return value_install(group, member->rank, member->worker, name, version + 1, content, error);
}

void value_forget(struct group *group, const struct value *value) {
    value_remove(group->values, value->by_rank->value);
}

void value_drop(struct group *group, const struct value *value) {
    values_note_dropped(group, value->version);
    value_forget(group, value);
}

uint64_t values_highest_dropped(const struct group *group) {
    return group->values ? group->values->highest_dropped : 0;
}

void values_note_dropped(struct group *group, uint64_t version) {
    if (version > values_highest_dropped(group) && store_of(group))
        group->values->highest_dropped = version;
}

void values_visit(const struct group *group, void (*visit)(const struct value *, void *),
                  void *context) {
    struct value_key *next = group->values ? group->values->keys : NULL;
    while (next) {
        const struct value *value = next->value;
        /* A value's two keys are neighbours. */
        while (next && next->value == value)
            next = next->hh.next;
        visit(value, context);
    }
}

bool values_are_held(const struct group *group) {
    return group->values && group->values->n_held;
}

static void forget_if_remote(const struct value *value, void *group) {
    if (!value->content.data)
        value_forget(group, value);
}

static void drop_if_remote(const struct value *value, void *group) {
    if (!value->content.data)
        value_drop(group, value);
}

void values_forget_remote(struct group *group, bool as_dropped) {
    values_visit(group, as_dropped ? drop_if_remote : forget_if_remote, group);
}

const struct value *value_find(const struct group *group, const struct wanted_value *wanted) {
    char text[KEY_BYTES];
    struct value_key *key =
        key_find(group->values, wanted->rank, wanted->worker, wanted->name, text);
    return key && key->value->version >= wanted->min_version ? key->value : NULL;
}

json_t *value_to_json(const struct value *value) {
    const struct value_content *content = &value->content;
    json_t *json = json_pack("{si ss* ss so ss so}", "rank", value->rank, "worker", value->worker,
                             "name", value->name, "version", json_uint(value->version), "dtype",
                             dtype_names[content->dtype], "count", json_uint(content->count));
    if (content->width)
        json_object_update_new(json, json_pack("{so so so}", "height", json_uint(content->height),
                                               "width", json_uint(content->width), "rows",
                                               json_uint(content->count / content->width)));
    return json;
}

static void list_value(const struct value *value, void *list) {
    json_t *json = value_to_json(value);
    uint32_t node = value->content.data ? cluster.self : value->content.node;
    json_object_set_new(json, "node", json_string(node_name(node)));
    json_array_append_new(list, json);
}

json_t *values_to_json(const struct group *group) {
    json_t *list = json_array();
    values_visit(group, list_value, list);
    return list;
}

json_t *values_summary(void) {
    return json_pack("{so so}", "count", json_uint(n_values), "bytes", json_uint(n_bytes));
}

/* A seat reads what it has published before, so its own values wait for its publishing to end. */
static bool is_available(const struct request *request, uint32_t index) {
    const struct member *member = request->member;
    const struct value *value = value_find(member->group, &request->description->values[index]);
    if (!value || value->rank != member->rank || !member->n_publishing)
        return value;

    for (const struct request *earlier = request->epoch->requests; earlier != request;
         earlier = earlier->next)
        if (earlier->member == member && earlier->state == REQUEST_MATCHED &&
            earlier->operation->method == METHOD_PUBLISH &&
            strcmp(earlier->description->name, value->name) == 0)
            return false;
    return true;
}

/* Goes on from where it last stopped, and then looks at all again, since values can be dropped. */
static bool fetch_can_start(struct request *request) {
    uint32_t n = request->description->n_values;
    for (int passes = request->n_values_found ? 2 : 1; passes; passes--) {
        for (; request->n_values_found < n; request->n_values_found++)
            if (!is_available(request, request->n_values_found))
                return false;
        request->n_values_found = 0;
    }
    return true;
}

void fetch_admit(struct request *request) {
    struct value_store *store = store_of(request->member->group);
    struct error error;

    if (!store) {
        error_no_memory(&error);
        request_cancel(request, &error);
    } else if (fetch_can_start(request)) {
        match_start(&request, 1);
    } else {
        request->state = REQUEST_WAITING;
        DL_APPEND2(store->fetches, request, queue_prev, queue_next);
    }
}

void fetch_stop_waiting(struct request *request) {
    DL_DELETE2(request->member->group->values->fetches, request, queue_prev, queue_next);
}

void fetches_reconsider(struct group *group) {
    struct request *request, *next;
    if (!group->values)
        return;
    DL_FOREACH_SAFE2(group->values->fetches, request, next, queue_next)
        if (request->epoch == request->member->epoch && !request->epoch->error &&
            fetch_can_start(request))
            match_start(&request, 1);
}

void fetch_find_awaited(const struct request *request, struct rank_set *awaited,
                        char (*text)[768]) {
    const struct description *description = request->description;
    const struct group *group = request->member->group;

    if (text)
        snprintf(*text, sizeof(*text), "its own publishing to end");
    for (uint32_t i = description->n_values; i--;) {
        const struct wanted_value *wanted = &description->values[i];
        if (value_find(group, wanted))
            continue;
        const struct member *named =
            wanted->worker ? group_find_worker(group, wanted->worker) : NULL;
        if (named || !wanted->worker)
            rank_set_add(awaited, named ? named->rank : wanted->rank);
        if (text && wanted->worker)
            snprintf(*text, sizeof(*text), "version %" PRIu64 " of value \"%s\" from worker \"%s\"",
                     MAX(wanted->min_version, 1), wanted->name, wanted->worker);
        else if (text)
            snprintf(*text, sizeof(*text), "version %" PRIu64 " of value \"%s\" from rank %u",
                     MAX(wanted->min_version, 1), wanted->name, wanted->rank);
    }
}
