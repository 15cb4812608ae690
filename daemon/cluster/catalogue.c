#include "daemon/cluster/catalogue.h"

#include <utlist.h>

#include "daemon/cluster/span.h"
#include "daemon/run/scheduler.h"

json_t *value_identify(const struct value *value) {
    return json_pack("{si ss so}", "rank", value->rank, "name", value->name, "version",
                     json_uint(value->version));
}

static json_t *about(const struct group *group, json_t *message) {
    json_object_set_new(message, "group", json_uint(group->id));
    return message;
}

static struct group *group_of(const json_t *message) {
    return group_by_id(json_member_uint(message, "group"));
}

static const struct value *find_identified(const struct group *group, const json_t *identity) {
    return value_find(group,
                      &(struct wanted_value){.rank = (uint32_t)json_member_uint(identity, "rank"),
                                             .name = json_member_string(identity, "name")});
}

static json_t *describe(const struct group *group, const struct value *value) {
    const struct value_content *content = &value->content;
    json_t *message = value_identify(value);
    json_object_update_new(
        message, json_pack("{ss* si so so so si}", "worker", value->worker, "dtype", content->dtype,
                           "count", json_uint(content->count), "height", json_uint(content->height),
                           "width", json_uint(content->width), "gpu", content->data->gpu));
    return about(group, message);
}

bool catalogue_is_shared(const struct group *group) {
    return cluster.n_nodes > 1 &&
           rank_set_size(&group->nodes) > rank_set_has(&group->nodes, cluster.self);
}

/* Until a node has heard of the new version, it may ask for the one before. */
struct announcement {
    struct announcement *prev, *next;
    uint64_t group;
    struct value replaced; /* its version is 0 if this node held none */
    void (*done)(void *);
    void *context;
};

static struct announcement *announcements;

static void release_replaced(const struct announcement *announcement) {
    buffer_unref(announcement->replaced.content.data);
    buffer_unref(announcement->replaced.content.rows);
}

static void end_announcement(void *context) {
    AUTO_FREE struct announcement *announcement = context;
    DL_DELETE(announcements, announcement);
    release_replaced(announcement);
    announcement->done(announcement->context);
}

uint64_t catalogue_publish(const struct member *member, const char *name,
                           const struct value_content *content, void (*done)(void *), void *context,
                           struct error *error) {
    const struct group *group = member->group;
    const struct value *old = value_find(group, &(struct wanted_value){member->rank, NULL, name});
    struct announcement *announcement = malloc(sizeof(*announcement));

    if (!announcement)
        return error_no_memory(error);
    *announcement = (struct announcement){.group = group->id, .done = done, .context = context};
    if (old && old->content.data) {
        announcement->replaced = (struct value){old->content, old->version, old->rank, name};
        buffer_ref(old->content.data);
        buffer_ref(old->content.rows);
    }
    const struct value *value = value_publish(member, name, content, error);
    if (!value) {
        release_replaced(announcement);
        free(announcement);
        return 0;
    }
    DL_APPEND(announcements, announcement);
    cluster_call(&group->nodes, "value", describe(group, value), end_announcement, announcement);
    return value->version;
}

static const struct value *find_held(const struct group *group, const json_t *identity) {
    const struct value *value = find_identified(group, identity);
    uint64_t version = json_member_uint(identity, "version");

    if (value && value->content.data && value->version == version)
        return value;
    for (const struct announcement *each = announcements; each; each = each->next)
        if (each->group == group->id && each->replaced.version == version &&
            each->replaced.rank == json_member_uint(identity, "rank") &&
            strcmp(each->replaced.name, json_member_string(identity, "name")) == 0)
            return &each->replaced;
    return NULL;
}

void on_value_message(uint32_t from, json_t *message) {
    struct group *group = group_of(message);
    uint64_t version = json_member_uint(message, "version");
    const struct value *known = group ? find_identified(group, message) : NULL;
    struct error error;

    bool is_wanted = group && (group->n_inquiries || rank_set_has(&group->nodes, cluster.self));
    if (!is_wanted || (known && known->version >= version))
        return;
    struct value_content content = {.dtype = (enum dtype)json_member_uint(message, "dtype"),
                                    .count = json_member_uint(message, "count"),
                                    .height = json_member_uint(message, "height"),
                                    .width = json_member_uint(message, "width"),
                                    .node = from,
                                    .gpu =
                                        (int)json_integer_value(json_object_get(message, "gpu"))};
    if (!value_install(group, (uint32_t)json_member_uint(message, "rank"),
                       json_member_string(message, "worker"), json_member_string(message, "name"),
                       version, &content, &error))
        cluster_give_up("it has run out of memory");
    fetches_reconsider(group);
    if (known)
        catalogue_retire_if_idle(group);
}

static json_t *describe_loss(const struct group *group, const json_t *identity) {
    return about(group, json_pack("{sO* so}", "value", identity, "highest_dropped",
                                  json_uint(values_highest_dropped(group))));
}

void catalogue_withdraw(struct group *group, const struct value *value, void (*done)(void *),
                        void *context) {
    json_auto_t *identity = value_identify(value);
    value_drop(group, value);
    cluster_call(&group->nodes, "value_gone", describe_loss(group, identity), done, context);
}

void on_value_gone_message(uint32_t from, json_t *message) {
    json_t *identity = json_object_get(message, "value");
    struct group *group = group_of(message);
    const struct value *value = group && identity ? find_identified(group, identity) : NULL;

    if (group)
        values_note_dropped(group, json_member_uint(message, "highest_dropped"));
    if (!value || value->version > json_member_uint(identity, "version"))
        return;
    /* This node may have told of it a node that the sender has not heard of yet. */
    if (value->content.data)
        cluster_send(&group->nodes, "value_gone", describe_loss(group, identity));
    value_forget(group, value);
    catalogue_retire_if_idle(group);
}

static bool has_member_on(const struct group *group, uint32_t node) {
    for (uint32_t rank = 0; rank < group->size; rank++)
        if (group->seats[rank].member && member_node(group->seats[rank].member) == node)
            return true;
    return false;
}

/* The last members' nodes stay, to remember which versions have been used. */
void catalogue_retire_if_idle(struct group *group) {
    if (!group->n_members || !rank_set_has(&group->nodes, cluster.self) || group->n_inquiries ||
        values_are_held(group) || has_member_on(group, cluster.self))
        return;
    cluster_send(NULL, "values_unwanted", about(group, json_object()));
    rank_set_remove(&group->nodes, cluster.self);
    group->knows_all_values = false;
    values_forget_remote(group, false);
}

void on_values_unwanted_message(uint32_t from, json_t *message) {
    struct group *group = group_of(message);
    if (group && !has_member_on(group, from))
        rank_set_remove(&group->nodes, from);
}

struct listener {
    const struct group *group;
    uint32_t node;
};

static void tell_listener(const struct value *value, void *context) {
    const struct listener *listener = context;
    if (value->content.data)
        cluster_send_to(listener->node, "value", describe(listener->group, value));
}

void on_values_wanted_message(uint32_t from, json_t *message) {
    const struct group *group = group_of(message);
    if (!group || !group->values)
        return;
    values_visit(group, tell_listener, &(struct listener){group, from});
    cluster_send_to(from, "value_gone", describe_loss(group, NULL));
}

struct inquiry {
    struct group *group;
    bool is_member; /* at the time of asking */
    void (*done)(void *);
    void *context;
};

static void end_inquiry(void *context) {
    AUTO_FREE struct inquiry *inquiry = context;
    struct group *group = inquiry->group;

    group->knows_all_values |= inquiry->is_member && cluster.state == CLUSTER_JOINED;
    if (inquiry->done)
        inquiry->done(inquiry->context);
    /* Nobody would tell a node without a rank of later changes. */
    if (--group->n_inquiries == 0 && !rank_set_has(&group->nodes, cluster.self))
        values_forget_remote(group, false);
    group_unref(group);
}

void catalogue_complete(struct group *group, void (*done)(void *), void *context) {
    bool needs_asking = !group->knows_all_values && catalogue_is_shared(group);
    struct inquiry *inquiry = needs_asking ? malloc(sizeof(*inquiry)) : NULL;

    if (!inquiry) {
        if (needs_asking)
            cluster_give_up("it has run out of memory");
        if (done)
            done(context);
        return;
    }
    *inquiry = (struct inquiry){group_ref(group), rank_set_has(&group->nodes, cluster.self), done,
                                context};
    group->n_inquiries++;
    cluster_call(&group->nodes, "values_wanted", about(group, json_object()), end_inquiry, inquiry);
}

static struct stored_array array_of(const struct value_content *content, struct buffer *buffer,
                                    int gpu, uint64_t size) {
    if (content->data)
        return (struct stored_array){port_of(buffer_ref(buffer)), size};
    return (struct stored_array){port_elsewhere(content->node, gpu), size};
}

uint32_t value_list_arrays(const struct value *value, struct stored_array arrays[2]) {
    const struct value_content *content = &value->content;
    uint32_t n = 0;

    if (content->width)
        arrays[n++] = array_of(content, content->rows, NO_GPU,
                               content->count / content->width * sizeof(int64_t));
    arrays[n++] =
        array_of(content, content->data, content->gpu, content->count * dtype_size(content->dtype));
    return n;
}

static struct job *pull_job(struct ballot_id id, const struct stored_array *arrays, uint32_t n,
                            const uint64_t *starts, struct port copy) {
    struct job *job =
        job_new((struct transfer){DTYPE_UINT8, .gathers = true, .n_sources = n, .n_targets = 1});
    if (!job)
        return NULL;
    for (uint32_t i = 0; i < n; i++)
        job_set_source(job, i, arrays[i].port, (struct layout){1, arrays[i].size});
    job_set_target(job, 0, copy, (struct layout){n, 0, starts});
    job->follows_local_work = true;
    if (!span_open(job, id, (struct ballot_scope){0}))
        job_free(TAKE(job));
    return job;
}

struct job *catalogue_pull(const struct group *group, json_t *identities,
                           const struct stored_array *arrays, uint32_t n, const uint64_t *starts,
                           struct buffer *copy) {
    static uint64_t last_serial;
    struct ballot_id id = {++last_serial, cluster.self, BALLOT_PULL};
    json_auto_t *message = about(group, json_pack("{so so si}", "values", identities, "ballot",
                                                  ballot_id_to_json(id), "gpu", copy->gpu));
    struct job *job = pull_job(id, arrays, n, starts, port_of(copy));
    if (job)
        cluster_send_to(arrays[0].port.node, "pull", TAKE(message));
    return job;
}

/* The holder's side of a pull. */
struct loan {
    uint32_t n;
    struct stored_array *arrays;
    uint64_t *starts;
};

static void end_loan(void *context, const struct error *error, bool written) {
    struct loan *loan = context;
    for (uint32_t i = 0; i < loan->n; i++)
        buffer_unref(loan->arrays[i].port.buffer);
    free(loan->arrays);
    free(loan->starts);
    free(loan);
}

static bool gather_loan(struct loan *loan, uint32_t from, json_t *message, struct error *error) {
    json_t *identities = json_object_get(message, "values"), *identity;
    const struct group *group = group_of(message);
    bool is_whole = group;
    size_t i;

    loan->arrays = calloc(2 * json_array_size(identities) + 1, sizeof(*loan->arrays));
    loan->starts = calloc(2 * json_array_size(identities) + 1, sizeof(*loan->starts));
    if (!loan->arrays || !loan->starts)
        return error_no_memory(error);
    json_array_foreach(group ? identities : NULL, i, identity) {
        const struct value *value = find_held(group, identity);
        if (value) {
            loan->n += value_list_arrays(value, loan->arrays + loan->n);
            continue;
        }
        cluster_send_to(from, "value_gone", describe_loss(group, identity));
        is_whole = false;
    }
    for (uint32_t array = 0; array < loan->n; array++)
        loan->starts[array + 1] = loan->starts[array] + loan->arrays[array].size;
    return is_whole || error_set(error, ERROR_NOT_FOUND, "the value has been replaced or dropped");
}

void on_pull_message(uint32_t from, json_t *message) {
    struct ballot_id id = ballot_id_from_json(json_object_get(message, "ballot"));
    int gpu = (int)json_integer_value(json_object_get(message, "gpu"));
    struct loan *loan = calloc(1, sizeof(*loan));
    struct job *job = NULL;
    struct error error;

    error_no_memory(&error);
    if (loan && gather_loan(loan, from, message, &error))
        job = pull_job(id, loan->arrays, loan->n, loan->starts, port_elsewhere(from, gpu));
    if (job) {
        job->callback = end_loan;
        job->context = loan;
        scheduler_add(job);
        return;
    }
    node_set fetcher = {0};
    rank_set_add(&fetcher, from);
    ballot_refuse(id, &fetcher, &error);
    if (loan)
        end_loan(loan, &error, false);
}
