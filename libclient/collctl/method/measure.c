#include "measure.h"

#include <dlfcn.h>

#include "device.h"
#include "ipc/spin.h"
#include "pattern.h"

/* tests/bench/method.py follows the same method, with the same constants. */
#define ROTATION_BYTES (256 * MiB)
#define SLOT_ALIGNMENT 256
#define WARM_UP_LAPS 2
#define WARM_UP_BUDGETS 2
#define SLOW_NS (100 * MILLISECOND)
#define MIN_ITERATIONS 3
#define MAX_ITERATIONS 100000
#define SUBMISSION_DEPTH 8

/* All inputs lie at the start of the arena, and all outputs after them. */
struct rotation {
    struct method *method;
    const struct workload *workload;
    size_t n_slots;
    size_t input_stride;
    size_t output_stride;
    bool is_busy;
};

/* Ranks differ in what they need, but must agree on the number of slots. */
static struct rotation rotation_plan(struct method *method, const struct workload *workload,
                                     size_t max_slots) {
    size_t input = (size_t)team_max(method->team, (double)workload->input_bytes);
    size_t output = (size_t)team_max(method->team, (double)workload->output_bytes);
    struct rotation rotation = {method, workload, 1,
                                align_up(workload->offset + input, SLOT_ALIGNMENT),
                                align_up(workload->offset + output, SLOT_ALIGNMENT)};

    size_t fitting = ROTATION_BYTES / MAX(rotation.input_stride + rotation.output_stride, 1);
    rotation.n_slots = MAX(1, MIN(fitting, max_slots));
    return rotation;
}

static size_t output_offset(const struct rotation *rotation, size_t slot) {
    return rotation->n_slots * rotation->input_stride + slot * rotation->output_stride;
}

static struct slot slot_at(const struct rotation *rotation, size_t iteration) {
    char *memory = rotation->method->arena.memory + rotation->workload->offset;
    size_t index = iteration % rotation->n_slots;
    return (struct slot){index, memory + index * rotation->input_stride,
                         memory + output_offset(rotation, index)};
}

static void poison_outputs(const struct rotation *rotation) {
    arena_fill(&rotation->method->arena, output_offset(rotation, 0), PATTERN_POISON,
               rotation->n_slots * rotation->output_stride);
}

static void set_up_slots(const struct rotation *rotation) {
    const struct workload *workload = rotation->workload;
    struct arena *arena = &rotation->method->arena;
    size_t input_bytes = output_offset(rotation, 0);

    arena_reserve(arena, output_offset(rotation, rotation->n_slots));
    char *inputs = arena_write(arena, input_bytes) + workload->offset;
    for (size_t i = 0; i < rotation->n_slots; i++)
        workload->fill(workload->context, i, inputs + i * rotation->input_stride);
    arena_flush(arena, input_bytes);
    poison_outputs(rotation);

    for (size_t i = 0; workload->prepare && i < rotation->n_slots; i++) {
        struct slot slot = slot_at(rotation, i);
        workload->prepare(workload->context, &slot);
    }
}

static bool uses_gpu(const struct rotation *rotation) {
    return rotation->method->arena.kind->on_gpu && !rotation->workload->without_data;
}

static void wait_for_all(const struct rotation *rotation) {
    if (rotation->workload->wait)
        rotation->workload->wait(rotation->workload->context);
    if (uses_gpu(rotation))
        device_wait();
}

static void run_iterations(const struct rotation *rotation, size_t first, size_t count) {
    const struct workload *workload = rotation->workload;
    bool on_gpu = uses_gpu(rotation);
    size_t depth = workload->depth ? workload->depth : on_gpu ? count : 1;

    for (size_t i = 1; i <= count; i++) {
        struct slot slot = slot_at(rotation, first + i - 1);
        if (on_gpu)
            device_launch_kernel();
        workload->submit(workload->context, &slot);
        if (workload->waits_for_each || i % depth == 0 || i == count)
            wait_for_all(rotation);
    }
}

static uint64_t start_together(struct team *team) {
    team_barrier(team);
    return now_ns();
}

static double slowest_ns_since(struct team *team, uint64_t start) {
    return team_max(team, (double)(now_ns() - start));
}

static double time_iterations(const struct rotation *rotation, size_t first, size_t count) {
    if (rotation->is_busy)
        device_start_busy();
    uint64_t start = start_together(rotation->method->team);
    run_iterations(rotation, first, count);
    double ns = slowest_ns_since(rotation->method->team, start);
    if (rotation->is_busy)
        device_stop_busy();
    return ns;
}

static double budget_ns(const struct rotation *rotation) {
    return (double)(rotation->method->budget_ms * MILLISECOND);
}

/* Sets the slots up and returns the time of the first operation. That one makes connections and
 * mappings, for which it may wait for a whole context. */
static double begin(struct rotation *rotation) {
    arena_reserve(&rotation->method->arena,
                  MAX(ROTATION_BYTES, output_offset(rotation, rotation->n_slots)));
    set_up_slots(rotation);
    double ns = time_iterations(rotation, 0, 1);
    rotation->is_busy = rotation->workload->is_busy && uses_gpu(rotation);
    return ns;
}

/* Laps the slots, as far as the time allows. Returns the latest time of one operation. */
static double warm_up(const struct rotation *rotation) {
    /* Whoever touches a page of host memory first takes a fault, so there one lap is due. */
    size_t due = team_max(rotation->method->team, uses_gpu(rotation)) > 0 ? 0 : rotation->n_slots;
    size_t wanted = WARM_UP_LAPS * rotation->n_slots;
    double left_ns = WARM_UP_BUDGETS * budget_ns(rotation), each_ns = 0;

    for (size_t done = 1, batch = 1; batch > 0;) {
        double batch_ns = time_iterations(rotation, done, batch);
        each_ns = MAX(batch_ns / (double)batch, 1);
        left_ns = MAX(left_ns - batch_ns, 0);
        done += batch;
        size_t allowed = MAX((size_t)(left_ns / each_ns), due - MIN(done, due));
        batch = MIN(MIN(done, wanted - done), allowed);
    }
    return each_ns;
}

/* Warms up, and leaves the outputs poisoned. */
static size_t choose_iterations(const struct rotation *rotation) {
    size_t fitting = (size_t)(budget_ns(rotation) / warm_up(rotation));
    size_t fixed = rotation->method->iterations;

    poison_outputs(rotation);
    return fixed ? fixed : MAX(MIN_ITERATIONS, MIN(fitting, MAX_ITERATIONS));
}

static size_t count_wrong(const struct rotation *rotation, size_t iterations) {
    const struct workload *workload = rotation->workload;
    size_t n_used = MIN(iterations, rotation->n_slots), wrong = 0;
    const char *outputs = arena_read(&rotation->method->arena, output_offset(rotation, 0),
                                     n_used * rotation->output_stride);

    for (size_t i = 0; i < n_used; i++)
        wrong += workload->count_wrong(workload->context, i,
                                       outputs + i * rotation->output_stride + workload->offset);
    return (size_t)team_sum(rotation->method->team, (double)wrong);
}

static struct measurement conclude(const struct rotation *rotation, size_t iterations, double ns) {
    return (struct measurement){ns / MICROSECOND / (double)iterations, iterations,
                                count_wrong(rotation, iterations)};
}

struct measurement measure_repeated(struct method *method, const struct workload *workload) {
    struct rotation rotation = rotation_plan(method, workload, MAX_SLOTS);
    double slow_ns = MAX(SLOW_NS, budget_ns(&rotation));

    if (begin(&rotation) > slow_ns && !method->iterations) {
        poison_outputs(&rotation);
        double second_ns = time_iterations(&rotation, 0, 1);
        if (second_ns > slow_ns)
            return conclude(&rotation, 1, second_ns);
    }
    size_t iterations = choose_iterations(&rotation);
    return conclude(&rotation, iterations, time_iterations(&rotation, 0, iterations));
}

static size_t count_nothing(void) {
    return 0;
}

struct measurement measure_submission(struct method *method, const struct workload *workload) {
    struct rotation rotation = rotation_plan(method, workload, MAX_SLOTS);
    size_t (*preloaded)(void) = dlsym(RTLD_DEFAULT, "allocation_count");
    size_t (*count_allocations)(void) = preloaded ? preloaded : count_nothing;
    size_t depth = workload->depth ? workload->depth : SUBMISSION_DEPTH, allocations = 0;
    uint64_t ns = 0;

    begin(&rotation);
    size_t iterations = choose_iterations(&rotation);
    team_barrier(method->team);
    for (size_t i = 1; i <= iterations; i++) {
        struct slot slot = slot_at(&rotation, i - 1);
        if (uses_gpu(&rotation))
            device_launch_kernel();
        size_t before = count_allocations();
        uint64_t start = now_ns();
        workload->submit(workload->context, &slot);
        ns += now_ns() - start;
        allocations += count_allocations() - before;
        if (i % depth == 0 || i == iterations)
            wait_for_all(&rotation);
    }

    struct measurement result = conclude(&rotation, iterations, team_max(method->team, (double)ns));
    result.has_allocations = preloaded != NULL;
    result.allocations = team_max(method->team, (double)allocations) / (double)iterations;
    return result;
}

struct measurement measure_startup(struct method *method, const struct workload *workload,
                                   void (*connect)(void *context)) {
    struct rotation rotation = rotation_plan(method, workload, 1);
    bool allocates_late = method->arena.kind->needs_connection;

    if (!allocates_late)
        set_up_slots(&rotation);
    uint64_t start = start_together(method->team);
    connect(workload->context);
    if (allocates_late)
        set_up_slots(&rotation);
    run_iterations(&rotation, 0, 1);
    return conclude(&rotation, 1, slowest_ns_since(method->team, start));
}
