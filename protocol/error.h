/* An expected failure: a kind for programs, a message for people, and the ranks at fault. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "protocol/limits.h"

#define ERROR_LIST(X)       \
    X(INVALID, invalid)     \
    X(NOT_FOUND, not_found) \
    X(EXISTS, exists)       \
    X(DENIED, denied)       \
    X(LIMIT, limit)         \
    X(MISMATCH, mismatch)   \
    X(TIMEOUT, timeout)     \
    X(PEER_LOST, peer_lost) \
    X(ABORTED, aborted)     \
    X(UNAVAILABLE, unavailable)

enum error_kind {
#define X(NAME, name) ERROR_##NAME,
    ERROR_LIST(X)
#undef X
    N_ERROR_KINDS
};

extern const char *const error_kind_names[N_ERROR_KINDS + 1]; /* ends with NULL */

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_SERVER_ERROR = -32000
};

struct rank_set {
    uint64_t bits[MAX_RANKS / 64];
};

static inline void rank_set_add(struct rank_set *set, uint32_t rank) {
    set->bits[rank / 64] |= UINT64_C(1) << (rank % 64);
}

static inline bool rank_set_has(const struct rank_set *set, uint32_t rank) {
    return set->bits[rank / 64] >> (rank % 64) & 1;
}

static inline void rank_set_remove(struct rank_set *set, uint32_t rank) {
    set->bits[rank / 64] &= ~(UINT64_C(1) << (rank % 64));
}

static inline void rank_set_add_all(struct rank_set *set, const struct rank_set *more) {
    for (size_t i = 0; i < ARRAY_LENGTH(set->bits); i++)
        set->bits[i] |= more->bits[i];
}

/* The lowest from `first` on, or MAX_RANKS. */
uint32_t rank_set_next(const struct rank_set *set, uint32_t first);
uint32_t rank_set_size(const struct rank_set *set);
json_t *rank_set_to_json(const struct rank_set *set);

/* "rank 3", or "ranks 0, 2-5" cut short where there are many. */
struct rank_text {
    char text[96];
};
struct rank_text rank_set_describe(const struct rank_set *set);

struct error {
    enum error_kind kind;
    enum rpc_code code;
    bool written;
    uint64_t epoch; /* 0 unless the error has broken that epoch */
    uint64_t needed;
    struct rank_set ranks;
    char message[1024];
};

/* These three return false, so that a function can fail with `return error_set(...)`. The first two
 * need no initialised error. */
bool error_set(struct error *error, enum error_kind kind, const char *format, ...) PRINTF(3, 4);
bool error_no_memory(struct error *error);
bool error_prefix(struct error *error, const char *format, ...) PRINTF(2, 3);

bool error_is_no_memory(const struct error *error);

/* From errno: `limit` if something ran out, and otherwise `unavailable`. */
bool error_from_errno(struct error *error, const char *doing);

/* A copy that outlives its scope. Never NULL: without memory, it says so instead. */
const struct error *error_keep(const struct error *error);
void error_free(const struct error *error); /* accepts NULL */

json_t *error_to_json(const struct error *error);
void error_from_json(struct error *error, const json_t *json);
