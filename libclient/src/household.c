#include "libclient/src/household.h"

#include <string.h>
#include <uthash.h>
#include <utlist.h>

struct household {
    coll_group *groups;
    _Atomic unsigned n_groups;
    UT_hash_handle hh;
    char name[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct household *households;
static _Atomic uint64_t last_arrival;

bool household_enter(coll_group *group) {
    struct household *household;
    coll_group *other;

    HOLD(&lock);
    HASH_FIND_STR(households, group->name, household);
    if (!household) {
        if (!(household = calloc(1, sizeof(*household) + strlen(group->name) + 1)))
            return false;
        memcpy(household->name, group->name, strlen(group->name));
        HASH_ADD_STR(households, name, household);
        if (!household->hh.tbl) {
            free(household);
            return false;
        }
    }
    DL_FOREACH2(household->groups, other, house_next)
        if (other->client == group->client &&
            (other->incarnation != group->incarnation || other->rank == group->rank))
            other->is_seated = false;
    DL_APPEND2(household->groups, group, house_prev, house_next);
    household->n_groups++;
    group->household = household;
    group->arrival = ++last_arrival;
    return true;
}

void household_leave(coll_group *group) {
    HOLD(&lock);
    struct household *household = TAKE(group->household);
    DL_DELETE2(household->groups, group, house_prev, house_next);
    if (--household->n_groups == 0) {
        HASH_DEL(households, household);
        free(household);
    }
}

static bool are_siblings(const coll_group *a, const coll_group *b) {
    return a->incarnation == b->incarnation && a->rank != b->rank;
}

enum company household_company(const struct task *task) {
    const coll_group *group = task->group, *other;
    enum method method = task->operation.method;
    enum company company = COMPANY_NONE;

    if (!group->household || group->household->n_groups == 1 || method == METHOD_PUBLISH)
        return company;
    HOLD(&lock);
    DL_FOREACH2(group->household->groups, other, house_next) {
        if (!are_siblings(group, other) || other->submission == group->submission ||
            (other->device && other->device != group->device) ||
            (methods[method].family == FAMILY_PAIR && other->rank != task->operation.root))
            continue;
        if (method != METHOD_FETCH && !other->n_flights &&
            pthread_equal(other->thread, pthread_self()))
            return COMPANY_IDLE;
        company = COMPANY_ACTIVE;
    }
    return company;
}

void household_note_wait(struct task *task, bool waits) {
    coll_group *group = task->group;
    if (waits && !group->n_stream_waits)
        group->waiting_since = last_arrival;
    if (waits != task->holds_stream)
        group->n_stream_waits += waits ? 1 : -1U;
    task->holds_stream = waits;
}

bool household_check_in_time(const coll_group *group, struct error *error) {
    const coll_group *other;

    if (!group->household || group->household->n_groups == 1)
        return true;
    HOLD(&lock);
    DL_FOREACH2(group->household->groups, other, house_next)
        if (are_siblings(group, other) && other->n_stream_waits && other->device == group->device &&
            other->waiting_since < group->arrival)
            return error_set(error, ERROR_INVALID,
                             "all ranks of a process must join before any submits: a stream "
                             "of rank %u has been waiting since before rank %u joined group \"%s\"",
                             other->rank, group->rank, group->name);
    return true;
}

void households_before_fork(void) {
    pthread_mutex_lock(&lock);
}

void households_after_fork(bool in_child) {
    if (in_child)
        households = NULL;
    pthread_mutex_unlock(&lock);
}
