/* A user of this node, and how much of each limited resource it holds. Users are never freed. */
#pragma once

#include <sys/types.h>

#include "daemon/hash.h"
#include "protocol/error.h"

/* X(NAME, its key in the configuration's `limits`, default). The last is set from the node's
 * memory. */
#define RESOURCE_LIST(X)                         \
    X(CONNECTIONS, connections, 4096)            \
    X(BUFFERS, buffers, 32768)                   \
    X(BUFFER_BYTES, buffer_bytes, 4 * MiB * MiB) \
    X(GROUPS, groups, 32768)                     \
    X(SEATS, seats, 4 * MiB)                     \
    X(OPERATIONS, operations, 256 * KiB)         \
    X(STORED_BYTES, stored_bytes, 0)

enum resource {
#define X(NAME, ...) RESOURCE_##NAME,
    RESOURCE_LIST(X)
#undef X
    N_RESOURCES
};

extern const char *const resource_names[N_RESOURCES];
extern uint64_t user_limits[N_RESOURCES];

struct user {
    uid_t uid;
    uint64_t held[N_RESOURCES];
    UT_hash_handle hh;
};

struct user *user_get(uid_t uid);

/* A share of a limit, which its holder refunds when it is freed. All zero is none. */
struct charge {
    struct user *user;
    enum resource resource;
    uint64_t amount;
};

bool user_has_room(const struct user *user, enum resource resource, uint64_t amount,
                   struct error *error);
bool charge_take(struct charge *charge, struct user *user, enum resource resource, uint64_t amount,
                 struct error *error);

/* For what has been checked before, or on another node. */
struct charge charge_force(struct user *user, enum resource resource, uint64_t amount);
void charge_refund(struct charge *charge);
