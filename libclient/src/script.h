/* Work for a stream, written down so that it can be decided under the client's lock and handed to
 * CUDA without it. */
#pragma once

#include "ipc/ring.h"
#include "protocol/error.h"

enum step_kind {
    STEP_COPY,  /* if there is a cell, only once colld has finished round `value` well */
    STEP_WRITE, /* `value` to the word at `to` */
    STEP_OFFER, /* round `value` of the cell, and stay on the GPU a little for `bytes` of work */
    STEP_WAIT   /* until colld is past round `value` of the cell, or gone */
};

struct step {
    enum step_kind kind;
    uint32_t value;
    struct cell *cell;
    void *to;
    const void *from;
    uint64_t bytes;
};

struct script {
    struct step *steps;
    size_t n_steps, capacity;
    bool is_incomplete; /* memory ran out */
    bool may_spin;      /* a kernel may do its waiting */

    unsigned n_flights;        /* that its streams have not passed */
    const struct error *error; /* its streams will never run again */
};

static inline void script_add(struct script *script, struct step step) {
    if (script->n_steps == script->capacity) {
        struct step *steps = reallocarray(script->steps, 2 * script->capacity + 16, sizeof(step));
        if (!steps) {
            script->is_incomplete = true;
            return;
        }
        script->steps = steps;
        script->capacity = 2 * script->capacity + 16;
    }
    script->steps[script->n_steps++] = step;
}

static inline void script_write(struct script *script, _Atomic uint32_t *word, uint32_t value) {
    script_add(script, (struct step){STEP_WRITE, value, .to = (void *)word});
}

static inline void script_wait(struct script *script, struct cell *cell, uint32_t round) {
    script_add(script, (struct step){STEP_WAIT, round, cell});
}
