/* The planner on random transfers. Its steps run in host memory, without a GPU or NCCL. */
#include <inttypes.h>

#include "tests/support/random.h"
#include "tests/unit/trial.h"
#include "tests/unit/unit.h"

#define TRIALS_PER_SHAPE 600

static const struct named_shape {
    const char *name;
    struct shape shape;
} shapes[] = {
    {"all_reduce", {SIDE_ALL, SIDE_ALL}},
    {"reduce", {SIDE_ALL, SIDE_ROOT}},
    {"reduce_scatter", {SIDE_ALL, SIDE_EACH}},
    {"broadcast", {SIDE_ROOT, SIDE_ALL}},
    {"scatter", {SIDE_ROOT, SIDE_EACH}},
    {"all_gather", {SIDE_EACH, SIDE_ALL}},
    {"gather", {SIDE_EACH, SIDE_ROOT}},
    {"all_to_all", {SIDE_EACH, SIDE_EACH}},
    {"send", {SIDE_ROOT, SIDE_ROOT}},
    {"all_gather_v", {SIDE_EACH, SIDE_ALL, .uneven = true}},
    {"gather_v", {SIDE_EACH, SIDE_ROOT, .uneven = true}},
    {"scatter_v", {SIDE_ROOT, SIDE_EACH, .uneven = true}},
    {"reduce_scatter_v", {SIDE_ALL, SIDE_EACH, .uneven = true}},
    {"all_to_all_v", {SIDE_EACH, SIDE_EACH, .uneven = true}},
    {"collecting into storage", {SIDE_EACH, SIDE_ROOT, .uneven = true, .to_storage = true}},
    {"handing out storage", {SIDE_ROOT, SIDE_ALL, .from_storage = true}},
    {"fetching values",
     {SIDE_EACH, SIDE_ROOT, .uneven = true, .from_storage = true, .packs = true}},
};

static uint64_t unfinished_seed;

/* What other jobs might have left of one of the plan's resources. Says whether they took any. */
static bool crowd(struct plan *plan, uint64_t *seed) {
    switch (random_below(seed, 8)) {
    case 0:
        plan->scratch_used = SCRATCH_BYTES - 256 * random_below(seed, 8);
        return true;
    case 1:
        plan->bridge_used = BRIDGE_BYTES - 256 * random_below(seed, 32);
        return true;
    case 2:
        plan->steps_bound = MAX_STEPS - random_below(seed, 16);
        return true;
    case 3:
        plan->words_bound = MAX_STEP_WORDS - random_below(seed, 128);
        return true;
    case 4:
    case 5:
        plan->traffic_left = random_size(seed, 32 * KiB) - 1;
        return true;
    default:
        return false;
    }
}

/* Sends may get a communicator with more GPUs than they need. */
static gpu_set choose_communicator(const struct transfer *transfer, uint64_t *seed) {
    if (gpu_set_size(transfer->gpus) < 2)
        return 0;
    return transfer->gpus |
           (transfer_is_collective(transfer) ? 0 : random_below(seed, GPU_BIT(N_PRETEND_GPUS)));
}

static void run_range(const struct transfer *transfer, struct cursor cursor, uint64_t *seed) {
    gpu_set communicator = choose_communicator(transfer, seed);
    for (bool done = false; !done;) {
        struct plan plan = pretend_plan(transfer->gpus, communicator);
        bool crowded = crowd(&plan, seed);
        struct plan before = plan;
        done = plan_add(&plan, transfer, &cursor);
        assert_true(done || crowded || plan.steps_bound > 0);
        pretend_run(&before, &plan);
    }
}

static void run_trial(struct shape shape, uint32_t n_ranks, uint64_t max_count, uint64_t seed) {
    unfinished_seed = seed;
    struct trial *trial = trial_new(shape, n_ranks, max_count, random_next(&seed));
    for (uint64_t low = 0, high; low < transfer_extent(&trial->transfer); low = high) {
        high = trial_open_windows(trial, low);
        run_range(&trial->transfer, (struct cursor){low, high}, &seed);
        trial_close_windows(trial, low, high);
    }
    trial_check(trial);
    trial_free(trial);
    unfinished_seed = 0;
}

static void plans_shape(void **state) {
    const struct named_shape *named = *state;
    for (uint64_t i = 0; i < TRIALS_PER_SHAPE; i++) {
        uint64_t seed = derive_seed(named - shapes, i);
        uint32_t n_ranks = 1 + random_below(&seed, i % 2 ? 4 : 11);
        run_trial(named->shape, n_ranks, 600, seed);
    }
}

/* As many as there may be, or as overflow one plan where the work grows with their square. */
static void plans_many_ranks(void **state) {
    for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++) {
        struct shape shape = shapes[i].shape;
        bool quadratic = shape.senders != SIDE_ROOT && shape.receivers != SIDE_ROOT;
        for (uint64_t round = 0; round < 4; round++)
            run_trial(shape, quadratic ? 200 : MAX_RANKS, 3, derive_seed(~i, round));
    }
}

static void has_used_every_exchange(void **state) {
    for (enum exchange_kind kind = 0; kind <= EXCHANGE_RECV; kind++)
        assert_true(pretend_exchanges(kind) > 0);
}

static int name_failed_trial(void **state) {
    if (unfinished_seed)
        print_error("in the trial with seed %" PRIu64 "\n", unfinished_seed);
    unfinished_seed = 0;
    return 0;
}

static int start(void **state) {
    pretend_node_start();
    return 0;
}

int main(void) {
    struct CMUnitTest tests[] = {
        [ARRAY_LENGTH(shapes)] = cmocka_unit_test_teardown(plans_many_ranks, name_failed_trial),
        cmocka_unit_test(has_used_every_exchange),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++)
        tests[i] = (struct CMUnitTest){shapes[i].name, plans_shape, NULL, name_failed_trial,
                                       (void *)&shapes[i]};
    return cmocka_run_group_tests(tests, start, NULL);
}
