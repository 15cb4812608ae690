/* An operation as a client has described it: decoded, checked and tied to a seat. It never changes,
 * and any number of requests can be made from it. */
#pragma once

#include "daemon/groups/member.h"

struct operand {
    uint64_t buffer; /* 0 if the array is empty */
    uint64_t offset;
    uint64_t window;
};

struct wanted_value {
    uint32_t rank;
    const char *worker; /* instead of the rank, unless NULL */
    const char *name;
    uint64_t min_version;
};

struct description {
    unsigned refs;
    struct charge charge;
    const struct error *error; /* if it was refused; then only method and member may be known */
    struct member *member;
    struct operation operation;
    struct operand operands[N_ROLES];
    uint64_t bytes[N_ROLES]; /* that each buffer must have at its offset */
    uint64_t payload;        /* the bytes that it counts for in the statistics */
    uint64_t timeout_ms;
    int64_t cell; /* -1 without one */

    json_t *json; /* holds the strings */
    const char *name;
    int64_t color; /* -1 without one */
    int64_t key;
    struct wanted_value *values;
    uint32_t n_values;
};

/* NULL only if memory has run out. params may be NULL. */
struct description *description_new(struct holder *holder, const char *method, json_t *params,
                                    uint64_t default_timeout_ms);

/* For a request that the member's own node has accepted. */
struct description *description_for_member(struct member *member, const char *method,
                                           json_t *params);

/* From {"method": ..., "params": ...}. */
struct description *description_from_entry(struct holder *holder, json_t *entry,
                                           uint64_t default_timeout_ms);

struct description *description_ref(struct description *description);
void description_unref(struct description *description); /* accepts NULL */

/* What it counts for, in limits and turns: a fetch costs as much as an operation for each value. */
static inline uint32_t description_parts(const struct description *description) {
    return MAX(description->n_values, 1);
}

/* Whether refusing it leaves other ranks without a partner. */
bool description_needs_peers(const struct description *description);
