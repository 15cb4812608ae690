/* Splitting a group by colour and key. Either every rank gets its seat, or none does. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/operations/match.h"
#include "daemon/service/call.h"

static int compare_ranks(const void *a, const void *b, void *context) {
    const struct match *match = context;
    uint32_t rank_a = *(const uint32_t *)a, rank_b = *(const uint32_t *)b;
    const struct description *x = match->requests[rank_a]->description;
    const struct description *y = match->requests[rank_b]->description;

    if (x->color != y->color)
        return x->color < y->color ? -1 : 1;
    if (x->key != y->key)
        return x->key < y->key ? -1 : 1;
    return rank_a < rank_b ? -1 : 1;
}

struct outcome {
    struct member *member;
    struct group *created; /* for the first rank of a group that did not exist */
};

static bool seat_colour(const struct match *match, const uint32_t *ranks, uint32_t n,
                        struct outcome *outcomes, struct error *error) {
    const struct request *first = match->requests[ranks[0]];
    char name[MAX_NAME_BYTES + 1];

    if ((size_t)snprintf(name, sizeof(name), "%s/%" PRId64, first->description->name,
                         first->description->color) >= sizeof(name))
        return error_set(error, ERROR_INVALID, "\"name\" is too long to have the colour added");
    bool existed = group_lookup(name);
    struct group *group = group_derive(first->member->group, name, ranks, n, error);
    if (!group)
        return false;
    outcomes[ranks[0]].created = existed ? NULL : group;
    for (uint32_t i = 0; i < n; i++)
        if (!(outcomes[ranks[i]].member =
                  member_join_derived(match->requests[ranks[i]]->member, group, error)))
            return false;
    return true;
}

static bool split(struct match *match, struct error *error) {
    AUTO_FREE uint32_t *ranks = calloc(match->n, sizeof(*ranks));
    AUTO_FREE struct outcome *outcomes = calloc(match->n, sizeof(*outcomes));
    bool succeeded = true;

    if (!ranks || !outcomes)
        return error_no_memory(error);
    for (uint32_t rank = 0; rank < match->n; rank++)
        ranks[rank] = rank;
    qsort_r(ranks, match->n, sizeof(*ranks), compare_ranks, match);
    for (uint32_t first = 0, end = 0; succeeded && first < match->n; first = end) {
        int64_t color = match->requests[ranks[first]]->description->color;
        while (end < match->n && match->requests[ranks[end]]->description->color == color)
            end++;
        succeeded = color < 0 || seat_colour(match, ranks + first, end - first, outcomes, error);
    }

    for (uint32_t rank = 0; rank < match->n; rank++) {
        const struct request *request = match->requests[rank];
        struct member *member = outcomes[rank].member;
        if (succeeded) {
            json_auto_t *seat = member ? member_seat_to_json(member) : json_object();
            call_report(request->call, request->index, seat);
            continue;
        }
        if (member)
            member_leave(member, "has left");
        if (outcomes[rank].created)
            group_destroy(outcomes[rank].created, error);
    }
    return succeeded;
}

const struct procedure split_procedure = {
    (match_stage *const[]){match_check_agreement, split, NULL}};
