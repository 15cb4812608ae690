#include "daemon/groups/holder.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/groups/epoch.h"

static struct member *holder_chain(const struct holder *holder, const char *group) {
    struct member *first;
    HASH_FIND_STR(holder->members, group, first);
    return first;
}

static void holder_set_chain(struct holder *holder, struct member *old, struct member *new) {
    if (old)
        HASH_DEL(holder->members, old);
    if (new)
        HASH_ADD_KEYPTR(hh, holder->members, new->group->name, strlen(new->group->name), new);
}

void holder_add(struct holder *holder, struct member *member) {
    const char *name = member->group->name;
    struct member *other, *next;

    LL_FOREACH_SAFE2(holder_chain(holder, name), other, next, sibling)
        if (other->group != member->group || other->rank == member->rank)
            member_leave(other, "has left");
    member->holder = holder;
    member->sibling = holder_chain(holder, name);
    holder_set_chain(holder, member->sibling, member_ref(member));
}

void holder_remove(struct member *member) {
    struct member *chain = holder_chain(member->holder, member->group->name), *rest = chain;
    LL_DELETE2(rest, member, sibling);
    holder_set_chain(TAKE(member->holder), chain, rest);
    member_unref(member);
}

struct member *holder_find(struct holder *holder, const char *group, int64_t rank,
                           struct error *error) {
    struct member *member = holder_chain(holder, group);
    if (!member) {
        if (group_find(group, cluster.self, holder->identity, error))
            error_set(error, ERROR_NOT_FOUND, "this connection has no seat in \"group\" \"%s\"",
                      group);
        return NULL;
    }
    if (rank < 0 && member->sibling) {
        error_set(error, ERROR_INVALID,
                  "\"rank\" is missing: this connection holds several seats of group \"%s\"",
                  group);
        return NULL;
    }
    while (member && rank >= 0 && member->rank != rank)
        member = member->sibling;
    if (!member)
        error_set(error, ERROR_NOT_FOUND,
                  "this connection does not hold \"rank\" %" PRId64 " of group \"%s\"", rank,
                  group);
    return member;
}

struct member *holder_find_named(struct holder *holder, const json_t *params) {
    const char *group = json_member_string(params, "group");
    json_t *rank = json_object_get(params, "rank");
    struct error ignored;

    if (!group || (rank && (!json_is_integer(rank) || json_integer_value(rank) < 0)))
        return NULL;
    return holder_find(holder, group, rank ? json_integer_value(rank) : -1, &ignored);
}

bool holder_is_in(const struct holder *holder, const char *group) {
    return holder_chain(holder, group);
}

gpu_set holder_gpus(const struct holder *holder) {
    gpu_set gpus = 0;
    for (const struct member *chain = holder->members; chain; chain = chain->hh.next)
        for (const struct member *member = chain; member; member = member->sibling)
            gpus |= member->gpu == NO_GPU ? 0 : GPU_BIT(member->gpu);
    return gpus;
}

void holder_leave_all(struct holder *holder, const char *how) {
    while (holder->members) {
        holder->members->how_lost = how;
        member_leave(holder->members, how);
    }
}

void holder_refuse(struct holder *holder, struct member *member, struct error *error) {
    if (!member) {
        for (struct member *chain = holder->members; chain; chain = chain->hh.next) {
            for (member = chain; member; member = member->sibling) {
                struct error own = *error;
                holder_refuse(holder, member, &own);
            }
        }
    } else if (member->epoch) {
        rank_set_add(&error->ranks, member->rank);
        error->epoch = member->epoch->number;
        struct error cause = *error;
        cause.code = cause.kind == ERROR_INVALID ? RPC_INVALID_PARAMS : RPC_SERVER_ERROR;
        error_prefix(&cause, "a request of rank %u was refused: ", member->rank);
        epoch_break(member->epoch, &cause);
    }
}
