#include "daemon/cluster/ballot.h"

#include <utlist.h>

#include "daemon/cluster/joint.h"
#include "daemon/groups/epoch.h"

struct tally {
    node_set voters;
    uint32_t n_votes;
    struct verdict verdict;
    const struct error *refusal;
};

enum ballot_state {
    BALLOT_IDLE,
    BALLOT_CALLED, /* this node has answered a roll call */
    BALLOT_VOTED,
    BALLOT_DECIDED
};

struct ballot {
    struct ballot_id id;
    struct ballot_scope scope;
    const node_set *nodes;
    const struct ballot_owner *owner; /* NULL while it only collects the others' votes */
    void *context;

    enum ballot_state state;
    struct tally tallies[2]; /* another node can be one round ahead */
    struct verdict verdict;  /* until it is decided, only the time that this node has proposed */
    bool is_refused;
    UT_hash_handle hh;
    struct ballot *prev, *next;
};

static struct ballot *ballots; /* by id */
static struct ballot *agenda;  /* those that bind this node, by time */
static uint64_t logical_time;
static bool needs_review;

json_t *ballot_id_to_json(struct ballot_id id) {
    return json_pack("[o o o]", json_uint(id.serial), json_uint(id.node), json_uint(id.index));
}

struct ballot_id ballot_id_from_json(const json_t *json) {
    return (struct ballot_id){json_element_uint(json, 0), (uint32_t)json_element_uint(json, 1),
                              (uint32_t)json_element_uint(json, 2)};
}

static struct ballot *ballot_find(struct ballot_id id) {
    struct ballot *ballot;
    HASH_FIND(hh, ballots, &id, sizeof(id), ballot);
    return ballot;
}

static struct ballot *ballot_get(struct ballot_id id, struct ballot_scope scope) {
    struct ballot *ballot = ballot_find(id);
    if (!ballot && (ballot = malloc(sizeof(*ballot)))) {
        *ballot = (struct ballot){.id = id, .scope = scope};
        HASH_ADD(hh, ballots, id, sizeof(id), ballot);
    }
    return ballot;
}

static void next_round(struct ballot *ballot) {
    json_decref(ballot->tallies[0].verdict.details);
    error_free(ballot->tallies[0].refusal);
    ballot->tallies[0] = ballot->tallies[1];
    ballot->tallies[1] = (struct tally){0};
}

static void ballot_free(struct ballot *ballot) {
    HASH_DEL(ballots, ballot);
    next_round(ballot);
    next_round(ballot);
    json_decref(ballot->verdict.details);
    free(ballot);
}

static int compare_times(const struct ballot *a, const struct ballot *b) {
    if (a->verdict.time != b->verdict.time)
        return a->verdict.time < b->verdict.time ? -1 : 1;
    return memcmp(&a->id, &b->id, sizeof(a->id));
}

/* A time only ever moves later. */
static void reschedule(struct ballot *ballot) {
    struct ballot *later = ballot->next;
    while (later && compare_times(later, ballot) < 0)
        later = later->next;
    DL_DELETE(agenda, ballot);
    DL_PREPEND_ELEM(agenda, later, ballot);
}

static void release(struct ballot *ballot) {
    if (ballot_is_binding(ballot))
        DL_DELETE(agenda, ballot);
    ballot->state = BALLOT_IDLE;
}

static void refuse_owner(struct ballot *ballot, const struct error *error) {
    release(ballot);
    ballot->is_refused = true;
    ballot->owner->on_refusal(ballot->context, error);
}

static void count_votes(struct ballot *ballot) {
    struct tally *tally = &ballot->tallies[0];

    if (!ballot->owner || ballot->is_refused || ballot->state == BALLOT_DECIDED)
        return;
    if (tally->refusal) {
        struct error refusal = *tally->refusal;
        refuse_owner(ballot, &refusal);
    } else if (ballot->state == BALLOT_CALLED && tally->n_votes == rank_set_size(ballot->nodes)) {
        next_round(ballot);
        ballot->state = BALLOT_IDLE;
        ballot->owner->on_roll_call(ballot->context);
        count_votes(ballot);
    } else if (ballot->state == BALLOT_VOTED && tally->n_votes == rank_set_size(ballot->nodes)) {
        json_decref(ballot->verdict.details);
        ballot->verdict = tally->verdict;
        tally->verdict.details = NULL;
        next_round(ballot);
        ballot->state = BALLOT_DECIDED;
        reschedule(ballot);
    }
}

/* A node speaks once in each round. */
static struct tally *tally_for(struct ballot *ballot, uint32_t node) {
    struct tally *tally = &ballot->tallies[rank_set_has(&ballot->tallies[0].voters, node)];
    rank_set_add(&tally->voters, node);
    return tally;
}

static void add_vote(struct ballot *ballot, uint32_t node, const json_t *vote) {
    struct tally *tally = tally_for(ballot, node);
    struct verdict *verdict = &tally->verdict;
    uint64_t value = json_member_uint(vote, "value");
    json_t *details = json_object_get(vote, "details");

    verdict->time = MAX(verdict->time, json_member_uint(vote, "time"));
    logical_time = MAX(logical_time, verdict->time);
    verdict->value = tally->n_votes++ && verdict->value != value ? 0 : value;
    if (details && (verdict->details || (verdict->details = json_object())))
        json_object_update(verdict->details, details);
}

static void cast(struct ballot *ballot, enum ballot_state state, json_t *vote) {
    json_object_set_new(vote, "ballot", ballot_id_to_json(ballot->id));
    json_object_set_new(vote, "group", json_uint(ballot->scope.group));
    json_object_set_new(vote, "epoch", json_uint(ballot->scope.epoch));
    ballot->state = state;
    add_vote(ballot, cluster.self, vote);
    cluster_send(ballot->nodes, "vote", vote);
    count_votes(ballot);
}

void ballot_answer_roll_call(struct ballot *ballot, json_t *details) {
    cast(ballot, BALLOT_CALLED, json_pack("{so*}", "details", details));
}

void ballot_vote(struct ballot *ballot, uint64_t value, json_t *details) {
    ballot->verdict.time = ++logical_time;
    DL_APPEND(agenda, ballot);
    cast(ballot, BALLOT_VOTED,
         json_pack("{so so so*}", "time", json_uint(logical_time), "value", json_uint(value),
                   "details", details));
}

struct ballot *ballot_open(struct ballot_id id, struct ballot_scope scope, const node_set *nodes,
                           const struct ballot_owner *owner, void *context) {
    struct ballot *ballot = ballot_get(id, scope);
    if (ballot) {
        ballot->nodes = nodes;
        ballot->owner = owner;
        ballot->context = context;
        needs_review |= ballot->tallies[0].refusal != NULL;
    }
    return ballot;
}

void *ballot_context(struct ballot_id id) {
    const struct ballot *ballot = ballot_find(id);
    return ballot && ballot->owner ? ballot->context : NULL;
}

void ballot_refuse(struct ballot_id id, const node_set *nodes, const struct error *error) {
    cluster_send(
        nodes, "refusal",
        json_pack("{so so}", "ballot", ballot_id_to_json(id), "error", error_to_json(error)));
}

void ballot_close(struct ballot *ballot, const struct error *error) {
    release(ballot);
    if (error && !ballot->is_refused)
        ballot_refuse(ballot->id, ballot->nodes, error);
    ballot->owner = NULL;
    if (error || !ballot->tallies[0].n_votes)
        ballot_free(ballot);
    else
        needs_review = true;
}

bool ballot_is_waiting(const struct ballot *ballot) {
    return ballot->state != BALLOT_IDLE;
}

bool ballot_is_binding(const struct ballot *ballot) {
    return ballot->state >= BALLOT_VOTED;
}

bool ballot_has_heard_from(const struct ballot *ballot, uint32_t node) {
    return ballot->state == BALLOT_DECIDED || rank_set_has(&ballot->tallies[0].voters, node);
}

/* Every vote gets an answer in the end, also for a ballot that this node never opens. */
static void review(struct ballot *ballot) {
    json_t *places = json_object_get(ballot->tallies[0].verdict.details, "places");
    struct error error;

    if (ballot->owner) {
        count_votes(ballot);
        return;
    }
    if (places) {
        joint_join(places);
        return;
    }
    const struct epoch *epoch = epoch_find(group_by_id(ballot->scope.group), ballot->scope.epoch);
    if (epoch && !epoch->error)
        return;
    error_set(&error, ERROR_ABORTED, "node \"%s\" has given the operation up",
              node_name(cluster.self));
    ballot_refuse(ballot->id, &ballot->tallies[0].voters, epoch ? epoch->error : &error);
    ballot_free(ballot);
}

void on_vote_message(uint32_t from, json_t *message) {
    struct ballot *ballot = ballot_get(ballot_id_from_json(json_object_get(message, "ballot")),
                                       (struct ballot_scope){json_member_uint(message, "group"),
                                                             json_member_uint(message, "epoch")});
    if (!ballot) {
        cluster_give_up("it has run out of memory");
        return;
    }
    add_vote(ballot, from, message);
    review(ballot);
}

void on_refusal_message(uint32_t from, json_t *message) {
    struct ballot *ballot = ballot_find(ballot_id_from_json(json_object_get(message, "ballot")));
    struct error error;

    if (!ballot)
        return;
    struct tally *tally = tally_for(ballot, from);
    error_from_json(&error, json_object_get(message, "error"));
    if (!tally->refusal)
        tally->refusal = error_keep(&error);
    count_votes(ballot);
}

void ballots_review_soon(void) {
    needs_review = true;
}

void ballots_find_nodes(node_set *nodes) {
    for (const struct ballot *ballot = ballots; ballot; ballot = ballot->hh.next)
        if (ballot->owner)
            rank_set_add_all(nodes, ballot->nodes);
}

bool ballots_poll(void) {
    struct ballot *ballot, *next;
    bool progress = false;

    if (needs_review) {
        needs_review = false;
        HASH_ITER(hh, ballots, ballot, next)
            review(ballot);
    }
    while ((ballot = agenda) && ballot->state == BALLOT_DECIDED) {
        if (!ballot->owner->run(ballot->context, &ballot->verdict))
            break;
        progress = true;
        if (agenda == ballot) {
            release(ballot);
            count_votes(ballot);
        }
    }
    return progress;
}

void ballots_abandon(const struct error *cause) {
    struct ballot *ballot, *next;

    HASH_ITER(hh, ballots, ballot, next) {
        next_round(ballot);
        next_round(ballot);
        if (!ballot->owner)
            ballot_free(ballot);
        else if (!ballot->is_refused)
            refuse_owner(ballot, cause);
    }
}
