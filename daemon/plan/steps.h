/* What one place does for one batch: combines, then exchanges, then combines again. The steps of
 * one phase are independent of each other. */
#pragma once

#include "daemon/combine/combine.h"
#include "protocol/limits.h"

#define MAX_STEPS (2 * MAX_RANKS)
#define MAX_STEP_WORDS (16 * MAX_RANKS)

enum exchange_kind {
    EXCHANGE_ALL_REDUCE,
    EXCHANGE_REDUCE,
    EXCHANGE_BROADCAST,
    EXCHANGE_ALL_GATHER,
    EXCHANGE_REDUCE_SCATTER,
    EXCHANGE_SEND,
    EXCHANGE_RECV
};

/* The NCCL call of that name. */
struct exchange {
    enum exchange_kind kind;
    enum dtype dtype;
    enum op op;
    int peer; /* or root, as a position in the communicator */
    uint64_t count;
    void *send, *recv;
};

enum phase {
    PHASE_FOLD,
    PHASE_FAN_OUT,
    N_PHASES
};

struct steps {
    uint32_t n_combines[N_PHASES];
    uint32_t n_exchanges;
    uint32_t n_words;
    struct combine combines[N_PHASES][MAX_STEPS];
    struct exchange exchanges[MAX_STEPS];
    void *words[MAX_STEP_WORDS]; /* the combines' lists of pointers and scales */
};

void steps_clear(struct steps *steps);
void *steps_take_words(struct steps *steps, uint32_t n);
void steps_add_combine(struct steps *steps, enum phase phase, struct combine combine);
void steps_add_exchange(struct steps *steps, struct exchange exchange);

/* Copies into memory that another process has mapped at `seen_at`. */
void steps_export(const struct steps *steps, struct steps *copy, uintptr_t seen_at);
