#include "daemon/cluster/joint.h"

#include "daemon/cluster/ballot.h"
#include "daemon/run/batch.h"

static struct ballot_id creation_id(const struct places *places) {
    return (struct ballot_id){places_hash(places), .index = BALLOT_CREATION};
}

void joint_free(struct joint *joint) {
    if (!joint)
        return;
    json_decref(joint->unique_id);
    free(joint->places.list);
    free(joint);
}

static bool is_exactly(const struct joint *joint, const struct places *places) {
    return joint->places.n == places->n && places_include(&joint->places, places);
}

struct communicator *joint_find(const struct places *places, bool exact) {
    struct communicator *best = NULL;

    for (uint32_t slot = 0; slot < MAX_COMMUNICATORS; slot++) {
        struct communicator *candidate = communicator_at(slot);
        const struct joint *joint = candidate && !candidate->is_retired ? candidate->joint : NULL;
        if (!joint || !(exact ? is_exactly(joint, places)
                              : joint->name && places_include(&joint->places, places)))
            continue;
        if (!best || joint->places.n < best->joint->places.n ||
            (joint->places.n == best->joint->places.n && joint->name < best->joint->name))
            best = candidate;
    }
    return best ? communicator_use(best) : NULL;
}

static void tell_gone(const struct communicator *communicator, bool is_evicted) {
    const struct joint *joint = communicator->joint;
    cluster_send(&joint->nodes, "communicator_gone",
                 json_pack("{so so so*}", "places", json_uint(places_hash(&joint->places)), "name",
                           json_uint(joint->name), "error",
                           is_evicted ? NULL : error_to_json(communicator->error)));
}

void joint_note_drop(struct communicator *communicator, bool is_evicted) {
    if (communicator->joint->name && !communicator->joint->is_quiet)
        tell_gone(communicator, is_evicted);
}

void on_communicator_gone_message(uint32_t from, json_t *message) {
    json_t *described = json_object_get(message, "error");
    struct error error;

    for (uint32_t slot = 0; slot < MAX_COMMUNICATORS; slot++) {
        struct communicator *communicator = communicator_at(slot);
        struct joint *joint = communicator ? communicator->joint : NULL;
        /* The sender may have launched a creation that this node has not. */
        if (!joint || places_hash(&joint->places) != json_member_uint(message, "places") ||
            (joint->name ? joint->name != json_member_uint(message, "name")
                         : !ballot_has_heard_from(joint->ballot, from)))
            continue;
        if (described) {
            joint->is_quiet = true;
            error_from_json(&error, described);
            error_prefix(&error, "on node \"%s\", ", node_name(from));
            communicator_drop(communicator, &error);
        } else {
            communicator_retire(communicator);
        }
    }
}

static void end_ballot(struct communicator *communicator) {
    ballot_close(TAKE(communicator->joint->ballot), NULL);
    communicator_unref(communicator);
}

static bool create(void *context, const struct verdict *verdict) {
    struct communicator *communicator = context;
    struct joint *joint = communicator->joint;
    json_t *failure = json_object_get(verdict->details, "error");
    struct error error;

    if (!batches_have_launched_all_spans())
        return false;
    if (failure) {
        error_from_json(&error, failure);
        communicator_drop(communicator, &error);
    } else {
        joint->name = verdict->time;
        if (communicator->error)
            joint_note_drop(communicator, false);
        else
            communicator_create(communicator, json_object_get(verdict->details, "unique_id"),
                                joint->places.n,
                                places_find(&joint->places, place_at(cluster.self, NO_GPU)));
    }
    end_ballot(communicator);
    return true;
}

static void on_refusal(void *context, const struct error *error) {
    communicator_drop(context, error);
    end_ballot(context);
}

/* A node that cannot take part says so in its vote, since a refusal could start a new attempt. */
static void vote(void *context) {
    struct communicator *communicator = context;
    struct joint *joint = communicator->joint;
    ballot_vote(joint->ballot, 0,
                json_pack("{so* so*}", "unique_id", TAKE(joint->unique_id), "error",
                          communicator->error ? error_to_json(communicator->error) : NULL));
}

/* The id comes from a worker, which may be busy with another creation until that has been agreed.
 */
static void call_roll(void *context, json_t *unique_id, const struct error *error) {
    struct communicator *communicator = context;
    struct joint *joint = communicator->joint;
    json_auto_t *places = json_array();

    if (error)
        communicator_drop(communicator, error);
    joint->unique_id = json_incref(unique_id);
    for (uint32_t i = 0; i < joint->places.n; i++)
        json_array_append_new(places, json_uint(joint->places.list[i]));
    if (joint->ballot)
        ballot_answer_roll_call(joint->ballot, json_pack("{sO}", "places", places));
    communicator_unref(communicator);
}

/* Takes over the list. */
static struct communicator *start(struct places places) {
    static const struct ballot_owner owner = {vote, create, on_refusal};
    struct communicator *old = joint_find(&places, true);
    struct joint *joint = calloc(1, sizeof(*joint));

    if (old)
        communicator_retire(old);
    communicator_unref(old);
    struct communicator *communicator = joint ? communicator_new(places_here(&places)) : NULL;
    if (!communicator) {
        free(places.list);
        free(joint);
        return NULL;
    }
    joint->places = places;
    places_add_nodes(&places, &joint->nodes);
    communicator->joint = joint;
    joint->ballot = ballot_open(creation_id(&places), (struct ballot_scope){0}, &joint->nodes,
                                &owner, communicator);
    if (!joint->ballot) {
        struct error error;
        error_no_memory(&error);
        communicator_drop(communicator, &error);
        communicator_unref(communicator);
        return NULL;
    }
    communicator_ref(communicator); /* the ballot's */
    if (place_node(places.list[0]) == cluster.self && !communicator->error)
        communicator_ask_for_id(communicator, call_roll);
    else
        call_roll(communicator_ref(communicator), NULL, NULL);
    return communicator;
}

struct communicator *joint_get(const struct places *places) {
    struct communicator *communicator = joint_find(places, true);
    if (communicator)
        return communicator;
    /* One that has failed stays until its round is over. */
    if ((communicator = ballot_context(creation_id(places))))
        return communicator_ref(communicator);
    struct places copy = {places->n, malloc(places->n * sizeof(place))};
    if (!copy.list)
        return NULL;
    memcpy(copy.list, places->list, places->n * sizeof(place));
    return start(copy);
}

void joint_join(json_t *json) {
    uint32_t n = (uint32_t)json_array_size(json);
    struct places places = {n, calloc(n, sizeof(place))};

    for (uint32_t i = 0; places.list && i < n; i++)
        places.list[i] = (place)json_element_uint(json, i);
    struct communicator *communicator = places.list ? start(places) : NULL;
    if (!communicator)
        cluster_give_up("it has run out of memory");
    communicator_unref(communicator);
}

json_t *joint_gpus_to_json(const struct joint *joint) {
    json_t *names = json_array();
    for (uint32_t i = 0; i < joint->places.n; i++) {
        uint32_t node = place_node(joint->places.list[i]);
        json_array_append_new(names,
                              json_sprintf("%s:%s", node_name(node),
                                           node_gpu_name(node, place_gpu(joint->places.list[i]))));
    }
    return names;
}

void joints_drop_all(const struct error *cause) {
    for (uint32_t slot = 0; slot < MAX_COMMUNICATORS; slot++)
        if (communicator_at(slot) && communicator_at(slot)->joint)
            communicator_drop(communicator_at(slot), cause);
}
