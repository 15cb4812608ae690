#include "daemon/plan/steps.h"

#include <assert.h>
#include <string.h>

static_assert(sizeof(union scale) == sizeof(void *), "a word holds a pointer or a scale");

void steps_clear(struct steps *steps) {
    memset(steps, 0, offsetof(struct steps, combines));
}

void *steps_take_words(struct steps *steps, uint32_t n) {
    steps->n_words += n;
    assert(steps->n_words <= MAX_STEP_WORDS);
    return &steps->words[steps->n_words - n];
}

void steps_add_combine(struct steps *steps, enum phase phase, struct combine combine) {
    assert(steps->n_combines[phase] < MAX_STEPS);
    steps->combines[phase][steps->n_combines[phase]++] = combine;
}

void steps_add_exchange(struct steps *steps, struct exchange exchange) {
    assert(steps->n_exchanges < MAX_STEPS);
    steps->exchanges[steps->n_exchanges++] = exchange;
}

static void *moved(const void *pointer, uintptr_t distance) {
    return pointer ? (void *)((uintptr_t)pointer + distance) : NULL;
}

void steps_export(const struct steps *steps, struct steps *copy, uintptr_t seen_at) {
    uintptr_t distance = seen_at - (uintptr_t)steps;

    memcpy(copy, steps, offsetof(struct steps, combines));
    memcpy(copy->exchanges, steps->exchanges, steps->n_exchanges * sizeof(struct exchange));
    memcpy(copy->words, steps->words, steps->n_words * sizeof(void *));
    for (enum phase phase = 0; phase < N_PHASES; phase++) {
        for (uint32_t i = 0; i < steps->n_combines[phase]; i++) {
            struct combine combine = steps->combines[phase][i];
            combine.sources = moved(combine.sources, distance);
            combine.targets = moved(combine.targets, distance);
            combine.scales = moved(combine.scales, distance);
            copy->combines[phase][i] = combine;
        }
    }
}
