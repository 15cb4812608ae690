#include "daemon/groups/activity.h"

#include "daemon/groups/convoy.h"
#include "daemon/groups/epoch.h"
#include "daemon/operations/match.h"
#include "ipc/spin.h"

/* A ring doubles as it fills, so that a group with few operations holds little. */
#define FIRST_RECORDS 16
#define RECORDS_PER_RANK 256
#define MOST_RECORDS 4096
#define MOST_RECORDS_OF_ALL_GROUPS (2 * MiB)

enum {
    OUTCOME_OK = N_ERROR_KINDS,
    OUTCOME_PENDING
};

struct record {
    uint64_t ready_ns, matched_ns, finished_ns; /* the second is 0 if it never matched */
    uint64_t bytes;
    uint32_t epoch;
    uint16_t rank, last_rank;
    uint8_t method, outcome;
};

struct rank_activity {
    uint64_t delay_ns;    /* for which others have waited because it came last */
    uint64_t finished_ns; /* 0 before its first operation */
    uint8_t method, outcome;
};

struct activity {
    uint64_t operations, failed, bytes, wait_ns, transfer_ns;
    struct record *records;
    uint32_t capacity, n_records, next;
    struct rank_activity ranks[];
};

static uint64_t capacity_of_all;

void activity_free(struct activity *activity) {
    if (!activity)
        return;
    capacity_of_all -= activity->capacity;
    free(activity->records);
    free(activity);
}

static struct activity *activity_of(struct group *group) {
    if (!group->activity)
        group->activity =
            calloc(1, sizeof(struct activity) + group->size * sizeof(struct rank_activity));
    return group->activity;
}

static uint32_t most_records(uint32_t size) {
    return MIN(size * RECORDS_PER_RANK, MOST_RECORDS);
}

/* For a ring whose end has been reached. */
static void grow_or_wrap(struct activity *activity, uint32_t size) {
    uint32_t capacity = MAX(2 * activity->capacity, FIRST_RECORDS);
    bool may_grow = !activity->capacity || (capacity <= most_records(size) &&
                                            capacity_of_all < MOST_RECORDS_OF_ALL_GROUPS);
    struct record *records =
        may_grow ? realloc(activity->records, capacity * sizeof(*records)) : NULL;

    if (records) {
        capacity_of_all += capacity - activity->capacity;
        activity->records = records;
        activity->capacity = capacity;
    } else {
        activity->next = 0;
    }
}

static void append(struct activity *activity, uint32_t size, const struct record *record) {
    struct rank_activity *rank = &activity->ranks[record->rank];

    rank->finished_ns = record->finished_ns;
    rank->method = record->method;
    rank->outcome = record->outcome;
    activity->failed += record->outcome != OUTCOME_OK;
    if (activity->next == activity->capacity)
        grow_or_wrap(activity, size);
    if (activity->records) {
        activity->records[activity->next++] = *record;
        activity->n_records = MAX(activity->n_records, activity->next);
    }
}

static struct record record_of(const struct request *request, uint32_t index, uint8_t outcome,
                               uint64_t now) {
    const struct match *match = request->match;
    return (struct record){
        .ready_ns = request->state == REQUEST_PENDING ? now : request->admitted_ns,
        .matched_ns = match ? match->matched_ns : 0,
        .finished_ns = now,
        .bytes = convoy_description(request, index)->payload + (match ? match->fetched_bytes : 0),
        .epoch = (uint32_t)request->epoch->number,
        .rank = (uint16_t)request->operation->rank,
        .last_rank = match ? (uint16_t)match->last_rank : 0,
        .method = request->operation->method,
        .outcome = outcome,
    };
}

void activity_note_match(const struct match *match, const struct error *error) {
    struct group *group = match->epoch->group;
    struct activity *activity = activity_of(group);
    uint64_t now = now_ns(), first_ns = match->matched_ns, bytes = 0;
    uint32_t n_ops = request_n_ops(match->requests[0]);
    /* The others' records would be overwritten at once. */
    uint32_t n_kept = error ? n_ops : MIN(n_ops, most_records(group->size) / match->n);

    for (uint32_t index = 0; activity && index < n_ops; index++) {
        uint64_t largest = 0;
        for (uint32_t i = 0; i < match->n; i++) {
            largest = MAX(largest, convoy_description(match->requests[i], index)->payload);
            if (index < n_ops - n_kept)
                continue;
            struct record record =
                record_of(match->requests[i], index, error ? error->kind : OUTCOME_OK, now);
            first_ns = MIN(first_ns, record.ready_ns);
            append(activity, group->size, &record);
        }
        bytes += largest + match->fetched_bytes;
    }
    if (!activity || error)
        return;
    activity->operations += n_ops;
    activity->bytes += bytes;
    activity->wait_ns += n_ops * (match->matched_ns - first_ns);
    activity->transfer_ns += n_ops * (now - match->matched_ns);
    if (match->n > 1)
        activity->ranks[match->last_rank].delay_ns += n_ops * (match->matched_ns - first_ns);
}

void activity_note_unmatched(const struct request *request, const struct error *error) {
    struct group *group = request->epoch->group;
    uint64_t now = now_ns();

    for (uint32_t index = 0; activity_of(group) && index < request_n_ops(request); index++) {
        struct record record = record_of(request, index, error->kind, now);
        append(group->activity, group->size, &record);
    }
}

static const char *outcome_name(uint8_t outcome) {
    if (outcome < N_ERROR_KINDS)
        return error_kind_names[outcome];
    return outcome == OUTCOME_OK ? "ok" : "pending";
}

void activity_describe_seat(const struct group *group, uint32_t rank, json_t *json) {
    const struct rank_activity *last = group->activity ? &group->activity->ranks[rank] : NULL;

    if (last && last->finished_ns)
        json_object_set_new(json, "last",
                            json_pack("{ss ss so}", "operation", methods[last->method].name,
                                      "outcome", outcome_name(last->outcome), "ago_ns",
                                      json_uint(now_ns() - last->finished_ns)));
}

static const struct request *longest_waiting(const struct group *group) {
    const struct request *longest = NULL;

    for (const struct epoch *epoch = group->epochs; epoch; epoch = epoch->next)
        for (const struct request *request = epoch->requests; request; request = request->next)
            if (request->state >= REQUEST_WAITING &&
                (!longest || request->admitted_ns < longest->admitted_ns))
                longest = request;
    return longest;
}

void activity_describe(const struct group *group, json_t *json) {
    static const struct activity none;
    const struct activity *activity = group->activity ? group->activity : &none;
    const struct request *waiting = longest_waiting(group);
    json_t *delays = json_array();

    for (uint32_t rank = 0; group->activity && rank < group->size; rank++)
        json_array_append_new(delays, json_uint(group->activity->ranks[rank].delay_ns));
    json_object_update_new(
        json, json_pack("{so so so so so so}", "operations", json_uint(activity->operations),
                        "failed", json_uint(activity->failed), "bytes", json_uint(activity->bytes),
                        "wait_ns", json_uint(activity->wait_ns), "transfer_ns",
                        json_uint(activity->transfer_ns), "delays_ns", delays));
    if (waiting) {
        struct rank_set awaited = {0};
        request_find_awaited(waiting, true, &awaited);
        json_object_set_new(json, "waiting_for", rank_set_to_json(&awaited));
        json_object_set_new(json, "pending_ns", json_uint(now_ns() - waiting->admitted_ns));
    }
}

static json_t *record_to_json(const struct record *record) {
    uint64_t matched_ns = record->matched_ns ? record->matched_ns : record->finished_ns;
    json_t *json =
        json_pack("{si ss so so ss so so}", "rank", record->rank, "operation",
                  methods[record->method].name, "epoch", json_uint(record->epoch), "bytes",
                  json_uint(record->bytes), "outcome", outcome_name(record->outcome), "ready_ns",
                  json_uint(record->ready_ns), "wait_ns", json_uint(matched_ns - record->ready_ns));

    if (record->matched_ns)
        json_object_set_new(json, "transfer_ns", json_uint(record->finished_ns - matched_ns));
    if (record->matched_ns && methods[record->method].family != FAMILY_VALUE)
        json_object_set_new(json, "last_rank", json_uint(record->last_rank));
    return json;
}

static void append_unfinished(json_t *list, const struct group *group) {
    uint64_t now = now_ns();
    uint32_t n = 0;

    for (const struct epoch *epoch = group->epochs; epoch; epoch = epoch->next) {
        for (const struct request *request = epoch->requests; request; request = request->next) {
            uint32_t n_ops = request->state == REQUEST_PENDING ? 0 : request_n_ops(request);
            for (uint32_t index = 0; index < n_ops && n < MOST_RECORDS; index++, n++) {
                struct record record = record_of(request, index, OUTCOME_PENDING, now);
                json_array_append_new(list, record_to_json(&record));
            }
        }
    }
}

json_t *activity_trace(const struct group *group) {
    const struct activity *activity = group->activity;
    json_t *list = json_array();

    for (uint32_t i = 0; activity && i < activity->n_records; i++)
        json_array_append_new(
            list, record_to_json(&activity->records[(activity->next + i) % activity->n_records]));
    append_unfinished(list, group);
    return list;
}
