/* Decides who does a piece of work: the caller, some of the crew, or a thread for slow calls. */
#include "daemon/combine/pool.h"

#include <errno.h>

#include "daemon/combine/calls.h"
#include "daemon/combine/crew.h"
#include "daemon/combine/thread.h"
#include "ipc/spin.h"

/* More threads than this find no more memory bandwidth. */
#define MAX_DEFAULT_THREADS 16

/* Up to here, sharing the work saves less than handing it over costs. */
#define INLINE_TRAFFIC (2 * TILE_TRAFFIC)

/* The same when no core is spare, so that a hand-over takes context switches. */
#define CROWDED_INLINE_TRAFFIC (256 * KiB)

/* From here on it pays to take cores from the clients, which only wait. */
#define ALL_THREADS_TRAFFIC (16 * MiB)

/* A result is read on another core than it is written on, so caching it gains little. From here on,
 * streaming is up to a third faster, even for a client that reads its result at once. */
#define STREAMING_TRAFFIC MiB

/* A spinning thread has claimed its share by then. Helping sooner only moves its cache lines. */
#define HELP_DELAY (1 * MICROSECOND)

struct pool {
    const struct instruction_set *instructions;
    unsigned n_cores;
    unsigned n_threads;
    struct crew *crew;
    struct calls *calls;
};

struct pool_work {
    enum {
        WORK_CALL,
        WORK_UNPOSTED,
        WORK_POSTED,
        WORK_CLAIMED, /* every tile is running or done */
    } state;
    uint64_t started_ns;
    struct call call;
    struct shift shift;
    uint64_t ends[];
};

struct pool *pool_new(unsigned n_threads) {
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->instructions = instruction_set_at(0);
    pool->n_cores = usable_cores();
    if (n_threads == 0) /* the rest is for the caller and its clients */
        n_threads = MIN(MAX(pool->n_cores * 3 / 4, 1), MAX_DEFAULT_THREADS);
    pool->n_threads = MIN(n_threads, CREW_MAX_THREADS);

    if (!(pool->crew = crew_new(pool->n_threads)) || !(pool->calls = calls_new())) {
        int error = errno;
        pool_free(pool);
        errno = error;
        return NULL;
    }
    return pool;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    calls_free(pool->calls);
    crew_free(pool->crew);
    free(pool);
}

unsigned pool_threads(const struct pool *pool) {
    return pool->n_threads;
}

const char *pool_vector_instructions(const struct pool *pool) {
    return pool->instructions->name;
}

struct load {
    uint64_t traffic;
    unsigned spare_cores;
};

static struct load measure(const struct pool *pool, const struct combine *combines, size_t n) {
    uint64_t traffic = 0, clients = 0;
    for (size_t i = 0; i < n; i++) {
        traffic += combine_traffic(&combines[i]);
        /* Each of these buffers is likely to have an owner that spins on a core. */
        clients = MAX(clients, MAX(combines[i].n_sources, combines[i].n_targets));
    }
    return (struct load){traffic, pool->n_cores - (unsigned)MIN(clients + 1, pool->n_cores)};
}

static unsigned threads_for(const struct pool *pool, struct load load) {
    if (load.traffic >= ALL_THREADS_TRAFFIC)
        return pool->n_threads;
    uint64_t available = MIN(MAX(load.spare_cores, divide_up(pool->n_threads, 2)), pool->n_threads);
    return (unsigned)MIN(available, load.traffic / TILE_TRAFFIC);
}

struct pool_work *pool_combine(struct pool *pool, const struct combine *combines, size_t n) {
    struct load load = measure(pool, combines, n);
    struct pool_work *work = NULL;
    if (load.traffic > (load.spare_cores ? INLINE_TRAFFIC : CROWDED_INLINE_TRAFFIC))
        work = malloc(sizeof *work + n * sizeof *work->ends);
    if (!work) {
        for (size_t i = 0; i < n; i++)
            host_combine(pool->instructions, &combines[i], 0,
                         combines[i].count * dtype_size(combines[i].dtype), false);
        return NULL;
    }

    uint64_t n_tiles = divide_up(load.traffic, TILE_TRAFFIC), end = 0;
    for (size_t i = 0; i < n; i++)
        work->ends[i] = end += combine_traffic(&combines[i]);
    work->shift = (struct shift){
        .tiling = {pool->instructions, combines, n, load.traffic >= STREAMING_TRAFFIC, work->ends},
        .end_tile = n_tiles,
        .n_threads = threads_for(pool, load),
        .unfinished = n_tiles,
    };
    work->started_ns = now_ns();
    work->state = crew_post(pool->crew, &work->shift) ? WORK_POSTED : WORK_UNPOSTED;
    return work;
}

struct pool_work *pool_call(struct pool *pool, void (*function)(void *), void *argument) {
    struct pool_work *work = malloc(sizeof *work);
    if (!work) {
        function(argument);
        return NULL;
    }
    work->state = WORK_CALL;
    work->call = (struct call){.function = function, .argument = argument};
    calls_start(pool->calls, &work->call);
    return work;
}

static bool has_finished(struct pool_work *work) {
    if (work->state == WORK_CALL)
        return atomic_load_explicit(&work->call.returned, memory_order_acquire);
    return atomic_load_explicit(&work->shift.unfinished, memory_order_acquire) == 0;
}

static void advance(struct pool *pool, struct pool_work *work) {
    struct shift *shift = &work->shift;
    if (work->state == WORK_POSTED) {
        if (now_ns() - work->started_ns >= HELP_DELAY && !crew_help(pool->crew, shift))
            work->state = WORK_CLAIMED;
    } else if (work->state == WORK_UNPOSTED) {
        if (crew_post(pool->crew, shift)) {
            work->state = WORK_POSTED;
        } else {
            tiling_run(&shift->tiling, shift->first_tile++, 1);
            shift->unfinished--;
        }
    }
}

bool pool_test(struct pool *pool, struct pool_work *work) {
    if (!has_finished(work)) {
        advance(pool, work);
        if (!has_finished(work))
            return false;
    }
    if (work->state == WORK_POSTED || work->state == WORK_CLAIMED)
        crew_retire(pool->crew, &work->shift);
    free(work);
    return true;
}
