#include "measure.h"

#include "device.h"
#include "ipc/spin.h"
#include "pattern.h"

/* tests/bench/peer_gloo.py follows the same method, with the same constants. */
#define ROTATION_BYTES (256 * MiB)
#define SLOT_ALIGNMENT 256
#define WARM_UP_LAPS 2
#define WARM_UP_NS (400 * MILLISECOND)
#define MIN_ITERATIONS 3
#define MAX_ITERATIONS 100000

/* All inputs lie at the start of the arena, and all outputs after them. */
struct rotation {
    struct method *method;
    const struct workload *workload;
    size_t n_slots;
    size_t input_stride;
    size_t output_stride;
};

/* Ranks differ in what they need, but must agree on the number of slots. */
static struct rotation rotation_plan(struct method *method, const struct workload *workload,
                                     size_t max_slots) {
    size_t input = (size_t)team_max(method->team, (double)workload->input_bytes);
    size_t output = (size_t)team_max(method->team, (double)workload->output_bytes);
    struct rotation rotation = {method, workload, 1, align_up(input, SLOT_ALIGNMENT),
                                align_up(output, SLOT_ALIGNMENT)};

    size_t fitting = ROTATION_BYTES / MAX(rotation.input_stride + rotation.output_stride, 1);
    rotation.n_slots = MAX(1, MIN(fitting, max_slots));
    return rotation;
}

static size_t output_offset(const struct rotation *rotation, size_t slot) {
    return rotation->n_slots * rotation->input_stride + slot * rotation->output_stride;
}

static struct slot slot_at(const struct rotation *rotation, size_t iteration) {
    char *memory = rotation->method->arena.memory;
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
    char *inputs = arena_write(arena, input_bytes);
    for (size_t i = 0; i < rotation->n_slots; i++)
        workload->fill(workload->context, i, inputs + i * rotation->input_stride);
    arena_flush(arena, input_bytes);
    poison_outputs(rotation);

    for (size_t i = 0; workload->prepare && i < rotation->n_slots; i++) {
        struct slot slot = slot_at(rotation, i);
        workload->prepare(workload->context, &slot);
    }
}

static void run_iterations(const struct rotation *rotation, size_t first, size_t count) {
    const struct workload *workload = rotation->workload;
    bool on_gpu = rotation->method->arena.kind->on_gpu && !workload->without_data;

    for (size_t i = 0; i < count; i++) {
        struct slot slot = slot_at(rotation, first + i);
        if (on_gpu)
            device_launch_kernel();
        workload->submit(workload->context, &slot);
        if (on_gpu && !workload->waits_for_each && i + 1 < count)
            continue;
        if (workload->wait)
            workload->wait(workload->context);
        if (on_gpu)
            device_wait();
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
    uint64_t start = start_together(rotation->method->team);
    run_iterations(rotation, first, count);
    return slowest_ns_since(rotation->method->team, start);
}

/* Laps the slots, as far as the time allows. Returns the latest time of one operation. */
static double warm_up(const struct rotation *rotation) {
    size_t wanted = WARM_UP_LAPS * rotation->n_slots;
    double left_ns = WARM_UP_NS, each_ns = 0;

    /* The first operation sets up connections and mappings, and says nothing about the next. */
    time_iterations(rotation, 0, 1);
    for (size_t done = 1, batch = 1; batch > 0;) {
        double batch_ns = time_iterations(rotation, done, batch);
        each_ns = MAX(batch_ns / (double)batch, 1);
        left_ns = MAX(left_ns - batch_ns, 0);
        done += batch;
        batch = MIN(MIN(done, wanted - done), (size_t)(left_ns / each_ns));
    }
    return each_ns;
}

static size_t count_wrong(const struct rotation *rotation, size_t iterations) {
    const struct workload *workload = rotation->workload;
    size_t n_used = MIN(iterations, rotation->n_slots), wrong = 0;
    const char *outputs = arena_read(&rotation->method->arena, output_offset(rotation, 0),
                                     n_used * rotation->output_stride);

    for (size_t i = 0; i < n_used; i++)
        wrong += workload->count_wrong(workload->context, i, outputs + i * rotation->output_stride);
    return (size_t)team_sum(rotation->method->team, (double)wrong);
}

static struct measurement conclude(const struct rotation *rotation, size_t iterations, double ns) {
    return (struct measurement){ns / MICROSECOND / (double)iterations, iterations,
                                count_wrong(rotation, iterations)};
}

struct measurement measure_repeated(struct method *method, const struct workload *workload) {
    struct rotation rotation = rotation_plan(method, workload, MAX_SLOTS);

    arena_reserve(&method->arena, MAX(ROTATION_BYTES, output_offset(&rotation, rotation.n_slots)));
    set_up_slots(&rotation);
    size_t fitting = (size_t)((double)(method->budget_ms * MILLISECOND) / warm_up(&rotation));
    size_t iterations =
        method->iterations ? method->iterations : MAX(MIN_ITERATIONS, MIN(fitting, MAX_ITERATIONS));
    poison_outputs(&rotation);
    return conclude(&rotation, iterations, time_iterations(&rotation, 0, iterations));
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
