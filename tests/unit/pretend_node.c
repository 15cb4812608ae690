#include "tests/unit/pretend_node.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/combine/host.h"
#include "tests/unit/unit.h"

#define STALE 0x5a

struct place {
    char *region, *bridge, *scratch;
    struct steps planned, steps;
};

/* Memory that a step reads or writes. It is in place where a read and a write share an anchor. */
struct access {
    const char *start, *end, *anchor;
    const void *step;
    bool writes;
};

static struct place places[1 + N_PRETEND_GPUS];
static struct workspace workspace;
static const struct plan *empty, *full;
static struct access accesses[MAX_STEP_WORDS];
static size_t n_accesses;
static uint64_t n_exchanges[EXCHANGE_RECV + 1];

static struct place *place_at(int gpu) {
    return &places[gpu - NO_GPU];
}

static char *map(size_t size, int fd) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

void pretend_node_start(void) {
    int bridge = memfd_create("bridge", MFD_CLOEXEC);
    assert_int_equal(ftruncate(bridge, BRIDGE_BYTES), 0);
    for (int gpu = NO_GPU; gpu < N_PRETEND_GPUS; gpu++) {
        struct place *place = place_at(gpu);
        place->region = map(REGION_BYTES, -1);
        place->bridge = map(BRIDGE_BYTES, bridge); /* each sees it at another address */
        if (gpu == NO_GPU) {
            workspace.bridge = place->bridge;
        } else {
            workspace.gpus[gpu].bridge = place->bridge;
            workspace.gpus[gpu].scratch = place->scratch = map(SCRATCH_BYTES, -1);
        }
    }
    close(bridge);
}

char *pretend_region(int place) {
    return place_at(place)->region;
}

uint64_t pretend_exchanges(enum exchange_kind kind) {
    return n_exchanges[kind];
}

struct plan pretend_plan(gpu_set gpus, gpu_set communicator) {
    struct plan plan = {.workspace = &workspace,
                        .communicator = communicator,
                        .traffic_left = UINT64_MAX,
                        .host = &place_at(NO_GPU)->planned};
    for (int gpu = NO_GPU; gpu < N_PRETEND_GPUS; gpu++)
        steps_clear(&place_at(gpu)->planned);
    FOR_EACH_GPU(gpu, gpus)
        plan.gpus[gpu] = &place_at(gpu)->planned;
    return plan;
}

static bool lies_in(const char *start, uint64_t bytes, const char *base, uint64_t low,
                    uint64_t high) {
    uintptr_t offset = (uintptr_t)start - (uintptr_t)base;
    return base && offset >= low && offset <= high && bytes <= high - offset;
}

static void note_access(const struct place *place, const void *step, bool writes, const char *start,
                        uint64_t bytes, uint64_t anchor) {
    assert_true(bytes > 0);
    assert_true(lies_in(start, bytes, place->region, 0, REGION_BYTES) ||
                lies_in(start, bytes, place->bridge, empty->bridge_used, full->bridge_used) ||
                lies_in(start, bytes, place->scratch, empty->scratch_used, full->scratch_used));
    accesses[n_accesses++] = (struct access){start, start + bytes, start + anchor, step, writes};
}

static int compare_accesses(const void *left, const void *right) {
    const struct access *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void check_and_forget_accesses(void) {
    const struct access *end = accesses + n_accesses;
    qsort(accesses, n_accesses, sizeof(*accesses), compare_accesses);
    n_accesses = 0;
    for (const struct access *a = accesses; a < end; a++) {
        for (const struct access *b = a + 1; b < end && b->start < a->end; b++) {
            bool in_place = a->step == b->step && a->writes != b->writes && a->anchor == b->anchor;
            assert_true(in_place || (!a->writes && !b->writes));
        }
    }
}

static void run_combine(const struct combine *combine) {
    host_combine(instruction_set_at(0), combine, 0, combine->count * dtype_size(combine->dtype),
                 false);
}

static void run_phase(const struct place *place, enum phase phase) {
    for (uint32_t i = 0; i < place->steps.n_combines[phase]; i++) {
        const struct combine *combine = &place->steps.combines[phase][i];
        uint64_t bytes = combine->count * dtype_size(combine->dtype);
        assert_true(combine->op != OP_AVG && (!combine->scales || combine->op == OP_SUM));
        assert_true(combine->divisor > 0 && combine->n_sources > 0);
        for (uint32_t j = 0; j < combine->n_sources; j++)
            note_access(place, combine, false, combine->sources[j], bytes, 0);
        for (uint32_t j = 0; j < combine->n_targets; j++)
            note_access(place, combine, true, combine->targets[j], bytes, 0);
        run_combine(combine);
    }
    check_and_forget_accesses();
}

static bool is_pairwise(const struct exchange *call) {
    return call->kind == EXCHANGE_SEND || call->kind == EXCHANGE_RECV;
}

static bool has_root(const struct exchange *call) {
    return call->kind == EXCHANGE_REDUCE || call->kind == EXCHANGE_BROADCAST;
}

static bool reduces(const struct exchange *call) {
    return call->kind == EXCHANGE_ALL_REDUCE || call->kind == EXCHANGE_REDUCE ||
           call->kind == EXCHANGE_REDUCE_SCATTER;
}

static bool reads(const struct exchange *call, int position) {
    return call->kind == EXCHANGE_BROADCAST ? call->peer == position : call->kind != EXCHANGE_RECV;
}

static bool writes(const struct exchange *call, int position) {
    return call->kind == EXCHANGE_REDUCE ? call->peer == position : call->kind != EXCHANGE_SEND;
}

static void check_call(const struct place *place, const struct exchange *call, int position,
                       int size) {
    uint64_t element = dtype_size(call->dtype), bytes = call->count * element;
    bool wide_send = call->kind == EXCHANGE_REDUCE_SCATTER;
    bool wide_recv = call->kind == EXCHANGE_ALL_GATHER;

    assert_in_range(call->peer, 0, size - 1);
    assert_false(is_pairwise(call) && call->peer == position);
    if (reads(call, position)) {
        assert_int_equal((uintptr_t)call->send % element, 0);
        note_access(place, call, false, call->send, wide_send ? bytes * size : bytes,
                    wide_send ? bytes * position : 0);
    }
    if (writes(call, position)) {
        assert_int_equal((uintptr_t)call->recv % element, 0);
        note_access(place, call, true, call->recv, wide_recv ? bytes * size : bytes,
                    wide_recv ? bytes * position : 0);
    }
    n_exchanges[call->kind]++;
}

/* Block `block` of every GPU's send, into the given targets. */
static void reduce_block(const struct exchange *const *calls, int size, int block,
                         void *const *targets, int n_targets) {
    const struct exchange *call = calls[0];
    void *sources[N_PRETEND_GPUS];
    for (int i = 0; i < size; i++)
        sources[i] = (char *)calls[i]->send + block * call->count * dtype_size(call->dtype);
    bool averages = call->op == OP_AVG;
    run_combine(&(struct combine){call->dtype, averages ? OP_SUM : call->op, averages ? size : 1,
                                  size, n_targets, call->count, sources, targets});
}

static void run_collective(const struct exchange *const *calls, int size) {
    const struct exchange *call = calls[0];
    uint64_t bytes = call->count * dtype_size(call->dtype);
    void *targets[N_PRETEND_GPUS];

    for (int i = 0; i < size; i++) {
        assert_true(calls[i]->kind == call->kind && calls[i]->dtype == call->dtype &&
                    calls[i]->count == call->count);
        assert_true(!reduces(call) || calls[i]->op == call->op);
        assert_true(!has_root(call) || calls[i]->peer == call->peer);
        targets[i] = calls[i]->recv;
    }
    if (call->kind == EXCHANGE_ALL_REDUCE)
        reduce_block(calls, size, 0, targets, size);
    if (call->kind == EXCHANGE_REDUCE)
        reduce_block(calls, size, 0, &targets[call->peer], 1);
    for (int i = 0; i < size; i++) {
        if (call->kind == EXCHANGE_REDUCE_SCATTER)
            reduce_block(calls, size, i, &targets[i], 1);
        if (call->kind == EXCHANGE_BROADCAST)
            memmove(targets[i], calls[call->peer]->send, bytes);
        for (int j = 0; call->kind == EXCHANGE_ALL_GATHER && j < size; j++)
            memmove((char *)targets[i] + j * bytes, calls[j]->send, bytes);
    }
}

static const struct exchange *next_collective(const struct steps *steps, uint32_t *index) {
    while (*index < steps->n_exchanges && is_pairwise(&steps->exchanges[*index]))
        ++*index;
    return *index < steps->n_exchanges ? &steps->exchanges[(*index)++] : NULL;
}

static void run_collectives(const struct steps *const *members, int size) {
    uint32_t indices[N_PRETEND_GPUS] = {0};
    for (;;) {
        const struct exchange *calls[N_PRETEND_GPUS];
        int n_calls = 0;
        for (int i = 0; i < size; i++) {
            calls[i] = next_collective(members[i], &indices[i]);
            n_calls += calls[i] != NULL;
        }
        if (!n_calls)
            return;
        assert_int_equal(n_calls, size);
        run_collective(calls, size);
    }
}

static const struct exchange *next_pairwise(const struct steps *steps, uint32_t *index,
                                            enum exchange_kind kind, int peer) {
    while (*index < steps->n_exchanges) {
        const struct exchange *call = &steps->exchanges[(*index)++];
        if (call->kind == kind && call->peer == peer)
            return call;
    }
    return NULL;
}

static void run_sends(const struct steps *const *members, int from, int to) {
    for (uint32_t i = 0, j = 0;;) {
        const struct exchange *send = next_pairwise(members[from], &i, EXCHANGE_SEND, to);
        const struct exchange *recv = next_pairwise(members[to], &j, EXCHANGE_RECV, from);
        if (!send || !recv) {
            assert_true(!send && !recv);
            return;
        }
        assert_true(send->dtype == recv->dtype && send->count == recv->count);
        memcpy(recv->recv, send->send, send->count * dtype_size(send->dtype));
    }
}

/* The calls of an NCCL group run side by side, so they too must be independent. */
static void run_exchanges(gpu_set communicator) {
    const struct steps *members[N_PRETEND_GPUS];
    int size = 0;

    FOR_EACH_GPU(gpu, communicator) {
        const struct place *place = place_at(gpu);
        for (uint32_t i = 0; i < place->steps.n_exchanges; i++)
            check_call(place, &place->steps.exchanges[i], size, gpu_set_size(communicator));
        check_and_forget_accesses();
        members[size++] = &place->steps;
    }
    run_collectives(members, size);
    for (int from = 0; from < size; from++)
        for (int to = 0; to < size; to++)
            run_sends(members, from, to);
}

/* Hands a place its steps as colld hands them to a worker. */
static void deliver(int gpu) {
    struct place *place = place_at(gpu);
    const struct steps *steps = &place->steps;
    uint32_t bound = full->steps_bound - empty->steps_bound;

    steps_export(&place->planned, &place->steps, (uintptr_t)&place->steps);
    memset(place->planned.words, 0, steps->n_words * sizeof(void *));
    assert_true(steps->n_combines[PHASE_FOLD] <= bound && steps->n_exchanges <= bound &&
                steps->n_combines[PHASE_FAN_OUT] <= bound);
    assert_true(steps->n_words <= full->words_bound - empty->words_bound);
    assert_true(!steps->n_exchanges || (gpu != NO_GPU && full->communicator & GPU_BIT(gpu)));
    if (gpu != NO_GPU) {
        /* The scheduler would skip a GPU that only fans out. */
        assert_true(steps->n_exchanges || !steps->n_combines[PHASE_FAN_OUT]);
        memset(place->scratch + empty->scratch_used, STALE,
               full->scratch_used - empty->scratch_used);
    }
}

void pretend_run(const struct plan *before, const struct plan *plan) {
    empty = before;
    full = plan;
    n_accesses = 0;
    assert_true(plan->scratch_used <= SCRATCH_BYTES && plan->bridge_used <= BRIDGE_BYTES);
    assert_true(plan->steps_bound <= MAX_STEPS && plan->words_bound <= MAX_STEP_WORDS);
    assert_true(plan->traffic_left <= before->traffic_left);
    memset(workspace.bridge + before->bridge_used, STALE, plan->bridge_used - before->bridge_used);
    for (int gpu = NO_GPU; gpu < N_PRETEND_GPUS; gpu++)
        deliver(gpu);

    for (int gpu = NO_GPU; gpu < N_PRETEND_GPUS; gpu++)
        run_phase(place_at(gpu), PHASE_FOLD);
    run_exchanges(plan->communicator);
    for (int gpu = N_PRETEND_GPUS - 1; gpu >= NO_GPU; gpu--)
        run_phase(place_at(gpu), PHASE_FAN_OUT);
}
