#include "daemon/user.h"

#include <inttypes.h>

#define RESOURCE_NAME(NAME, name, ...) #name,
#define RESOURCE_DEFAULT(NAME, name, limit) limit,
const char *const resource_names[] = {RESOURCE_LIST(RESOURCE_NAME)};
uint64_t user_limits[] = {RESOURCE_LIST(RESOURCE_DEFAULT)};

static struct user *users;

struct user *user_get(uid_t uid) {
    struct user *user;
    HASH_FIND(hh, users, &uid, sizeof(uid), user);
    if (!user) {
        user = reserve_malloc(sizeof(*user));
        *user = (struct user){.uid = uid};
        HASH_ADD(hh, users, uid, sizeof(uid), user);
    }
    return user;
}

bool user_has_room(const struct user *user, enum resource resource, uint64_t amount,
                   struct error *error) {
    return user->held[resource] + amount <= user_limits[resource] ||
           error_set(error, ERROR_LIMIT,
                     "user %u has %" PRIu64 " \"%s\", and %" PRIu64
                     " more would exceed the limit of %" PRIu64,
                     user->uid, user->held[resource], resource_names[resource], amount,
                     user_limits[resource]);
}

struct charge charge_force(struct user *user, enum resource resource, uint64_t amount) {
    user->held[resource] += amount;
    return (struct charge){user, resource, amount};
}

bool charge_take(struct charge *charge, struct user *user, enum resource resource, uint64_t amount,
                 struct error *error) {
    if (!user_has_room(user, resource, amount, error))
        return false;
    *charge = charge_force(user, resource, amount);
    return true;
}

void charge_refund(struct charge *charge) {
    if (charge->user)
        charge->user->held[charge->resource] -= charge->amount;
    *charge = (struct charge){0};
}
