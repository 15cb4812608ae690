#include "daemon/operations/split.h"

#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "daemon/cluster/catalogue.h"
#include "daemon/cluster/ledger.h"
#include "daemon/groups/epoch.h"
#include "daemon/operations/match.h"
#include "daemon/service/call.h"

struct choice {
    uint32_t rank;
    int64_t color, key;
    struct member *child;
    struct group *created; /* for the first rank of a group that did not exist */
};

static int compare_choices(const void *first, const void *second) {
    const struct choice *a = first, *b = second;
    if (a->color != b->color)
        return a->color < b->color ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->rank < b->rank ? -1 : 1;
}

static bool name_colour(char name[MAX_NAME_BYTES + 1], const char *stem, int64_t color,
                        struct error *error) {
    return snprintf(name, MAX_NAME_BYTES + 1, "%s/%" PRId64, stem, color) <= MAX_NAME_BYTES ||
           error_set(error, ERROR_INVALID, "\"name\" is too long to have the colour added");
}

static bool seat_colour(struct group *parent, const json_t *entry, uint32_t origin,
                        struct choice *choices, uint32_t n, struct error *error) {
    char name[MAX_NAME_BYTES + 1];
    uint32_t ranks[MAX_RANKS];

    if (!name_colour(name, json_member_string(entry, "name"), choices->color, error))
        return false;
    for (uint32_t i = 0; i < n; i++)
        ranks[i] = choices[i].rank;
    bool existed = group_namesakes(name);
    uint64_t id = hash_data(json_member_uint(entry, "id"), name, strlen(name)) % MAX_GROUP_ID + 1;
    struct group *group = group_derive(parent, name, ranks, n, id, origin, error);
    if (!group)
        return false;
    choices->created = existed ? NULL : group;
    for (uint32_t i = 0; i < n; i++)
        if (!(choices[i].child = member_join_derived(parent->seats[ranks[i]].member, group, error)))
            return false;
    if (existed && rank_set_has(&group->nodes, cluster.self))
        catalogue_complete(group, NULL, NULL);
    return true;
}

static bool seat_all(struct group *parent, const json_t *entry, uint32_t origin,
                     struct choice *choices, struct error *error) {
    const json_t *list = json_object_get(entry, "choices");

    for (uint32_t rank = 0; rank < parent->size; rank++) {
        const json_t *pair = json_array_get(list, rank);
        choices[rank] = (struct choice){rank, (int64_t)json_element_uint(pair, 0),
                                        (int64_t)json_element_uint(pair, 1)};
        if (group_has_lost(parent, rank, json_member_uint(entry, "epoch"))) {
            error_set(error, ERROR_PEER_LOST, "rank %u has left group \"%s\" during a split", rank,
                      parent->name);
            rank_set_add(&error->ranks, rank);
            return false;
        }
    }
    qsort(choices, parent->size, sizeof(*choices), compare_choices);
    for (uint32_t first = 0, end = 0; first < parent->size; first = end) {
        while (end < parent->size && choices[end].color == choices[first].color)
            end++;
        if (choices[first].color >= 0 &&
            !seat_colour(parent, entry, origin, choices + first, end - first, error))
            return false;
    }
    return true;
}

static void take_back(const struct choice *choices, uint32_t n, const struct error *error) {
    for (uint32_t i = 0; i < n; i++) {
        if (choices[i].child && choices[i].child->holder)
            holder_remove(choices[i].child);
        if (choices[i].child)
            member_vacate(choices[i].child);
    }
    for (uint32_t i = 0; i < n; i++)
        if (choices[i].created)
            group_destroy(choices[i].created, error);
}

/* Without a match that is still wanted, the clients would never hear of their seats. */
static void report(const struct match *match, const struct choice *choices, uint32_t n) {
    for (const struct choice *choice = choices; choice < choices + n; choice++) {
        const struct request *request = match ? match->requests[choice->rank] : NULL;
        if (request && request->call) {
            json_auto_t *seat = choice->child ? member_seat_to_json(choice->child) : json_object();
            call_report(request->call, request->index, seat);
        } else if (choice->child && choice->child->holder) {
            member_leave(choice->child, "has left");
        }
    }
}

static struct match *find_match(const struct group *group, const json_t *entry) {
    const struct epoch *epoch = epoch_find(group, json_member_uint(entry, "epoch"));
    struct match *match = epoch ? epoch->matched : NULL;
    while (match && match->requests[0]->serial != json_member_uint(entry, "serial"))
        match = match->next;
    return match && !match->error ? match : NULL;
}

void split_apply(const json_t *entry, uint32_t origin) {
    struct group *parent = group_by_id(json_member_uint(entry, "group"));
    struct error error;
    if (!parent)
        return;

    AUTO_FREE struct choice *choices = calloc(parent->size, sizeof(*choices));
    struct match *match = find_match(parent, entry);
    if (!choices) {
        cluster_give_up("it has run out of memory");
        error_no_memory(&error);
    } else if (seat_all(parent, entry, origin, choices, &error)) {
        report(match, choices, parent->size);
        if (match)
            *(bool *)match->state = true;
        if (match && match->is_parked)
            match_resume(match, NULL);
        return;
    } else {
        take_back(choices, parent->size, &error);
    }
    if (match && match->is_parked)
        match_resume(match, &error);
    else if (match)
        match->error = error_keep(&error);
}

/* For the colours whose groups do not exist yet. */
static bool check_room(struct match *match, struct error *error) {
    AUTO_FREE struct choice *choices = calloc(match->n, sizeof(*choices));
    uint32_t n_groups = 0, n_seats = 0;
    char name[MAX_NAME_BYTES + 1];

    if (!choices)
        return error_no_memory(error);
    for (uint32_t rank = 0; rank < match->n; rank++)
        choices[rank] = (struct choice){rank, match->requests[rank]->description->color};
    qsort(choices, match->n, sizeof(*choices), compare_choices);
    for (uint32_t i = 0; i < match->n; i++) {
        if (choices[i].color < 0)
            continue;
        if (!name_colour(name, match->requests[0]->description->name, choices[i].color, error))
            return false;
        if (group_namesakes(name))
            continue;
        n_groups += i == 0 || choices[i].color != choices[i - 1].color;
        n_seats++;
    }
    return !n_groups || groups_have_room(match->epoch->group->owner.uid, n_groups, n_seats, error);
}

/* The state says whether the entry has been applied, which can happen before this stage. */
static bool await_seats(struct match *match, struct error *error) {
    const struct request *first = match->requests[0];

    if (!first->member->is_remote) {
        json_t *choices = json_array();
        for (uint32_t rank = 0; rank < match->n; rank++) {
            const struct description *description = match->requests[rank]->description;
            json_array_append_new(choices, json_pack("[I I]", (json_int_t)description->color,
                                                     (json_int_t)description->key));
        }
        ledger_submit(json_pack("{ss so so so so ss so}", "kind", "split", "group",
                                json_uint(match->epoch->group->id), "epoch",
                                json_uint(match->epoch->number), "serial", json_uint(first->serial),
                                "id", json_uint(group_draw_id()), "name", first->description->name,
                                "choices", choices),
                      NULL);
    }
    match->is_parked = !*(bool *)match->state && !match->error;
    return true;
}

const struct procedure split_procedure = {
    (match_stage *const[]){match_check_agreement, check_room, match_confirm, await_seats, NULL},
    sizeof(bool)};
