/* A posted shift takes a slot and is dealt out in shares, which each thread finds in a cache line
 * of its own. The same thread gets the same share every time, so a repeated operation finds its
 * lines where it left them. A thread that has finished its share takes from the others', and takes
 * turns among the slots.
 *
 * Tiles are claimed by counting a share down. Only a successful claim allows a look at the slot's
 * shift, which cannot finish before those tiles have. */
#include "daemon/combine/crew.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdalign.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/combine/thread.h"
#include "ipc/spin.h"

/* CPUs fetch cache lines in pairs. */
#define UNSHARED alignas(2 * CACHE_LINE)

/* As many shares as fit into one such pair. */
#define N_SLOTS 16

/* Bounds the wait for a thread's next turn to some tens of microseconds. */
#define MAX_CLAIM 16

/* Bridges the gap between the operations of a busy group; waking costs a good part of this. */
#define SPIN_TIME (200 * MICROSECOND)
#define CROWDED_SPIN_TIME (20 * MICROSECOND) /* once another thread has wanted the core */

struct member {
    UNSHARED _Atomic int64_t unclaimed[N_SLOTS]; /* lost races take it below zero */
    UNSHARED atomic_uint asleep;                 /* a futex */
    struct crew *crew;
    pthread_t thread;
};

struct crew {
    unsigned n_threads;
    unsigned n_started;
    atomic_bool stopping;
    UNSHARED struct shift *slots[N_SLOTS];
    /* Sets of members. Both may hold some that have woken since. */
    UNSHARED _Atomic uint64_t sleepers;
    _Atomic uint64_t to_wake;
    struct member members[];
};

static uint64_t bit(unsigned index) {
    return UINT64_C(1) << index;
}

static uint64_t share_start(const struct shift *shift, unsigned share) {
    return shift->first_tile + (shift->end_tile - shift->first_tile) * share / shift->n_threads;
}

static bool run_from_share(struct crew *crew, unsigned slot, unsigned share, int64_t most) {
    _Atomic int64_t *unclaimed = &crew->members[share].unclaimed[slot];
    int64_t left = atomic_load_explicit(unclaimed, memory_order_relaxed);
    if (left <= 0)
        return false;
    /* Leaving some lets the threads finish together. */
    int64_t wanted = MIN(left / 2 + 1, most);
    left = atomic_fetch_sub_explicit(unclaimed, wanted, memory_order_acquire);
    if (left <= 0)
        return false;

    struct shift *shift = crew->slots[slot];
    uint64_t n_tiles = (uint64_t)MIN(wanted, left);
    tiling_run(&shift->tiling, share_start(shift, share + 1) - (uint64_t)left, n_tiles);
    atomic_fetch_sub_explicit(&shift->unfinished, n_tiles, memory_order_release);
    return true;
}

static bool run_from_any_share(struct crew *crew, unsigned slot, unsigned first, int64_t most) {
    for (unsigned i = 0; i < crew->n_threads; i++)
        if (run_from_share(crew, slot, (first + i) % crew->n_threads, most))
            return true;
    return false;
}

static uint64_t slots_with_tiles(struct member *member) {
    uint64_t slots = 0;
    for (unsigned slot = 0; slot < N_SLOTS; slot++)
        if (atomic_load_explicit(&member->unclaimed[slot], memory_order_relaxed) > 0)
            slots |= bit(slot);
    return slots;
}

static bool member_wake(struct member *member) {
    if (!atomic_exchange(&member->asleep, false))
        return false;
    syscall(SYS_futex, &member->asleep, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    return true;
}

/* Whoever wakes up does this twice, so the poster pays for one system call however many sleep. */
static void wake_next(struct crew *crew) {
    for (uint64_t waiting; (waiting = atomic_load(&crew->to_wake));) {
        unsigned index = (unsigned)__builtin_ctzll(waiting);
        if ((atomic_fetch_and(&crew->to_wake, ~bit(index)) & bit(index)) &&
            member_wake(&crew->members[index]))
            return;
    }
}

static void member_sleep(struct member *member, unsigned index) {
    struct crew *crew = member->crew;
    atomic_store(&member->asleep, true);
    /* The poster changes this word too: either it sees the bit, or its tiles are seen here. */
    atomic_fetch_or(&crew->sleepers, bit(index));
    if (slots_with_tiles(member) || atomic_load(&crew->stopping))
        atomic_exchange(&member->asleep, false);
    while (atomic_load(&member->asleep))
        syscall(SYS_futex, &member->asleep, FUTEX_WAIT_PRIVATE, true, NULL, NULL, 0);
    wake_next(crew);
    wake_next(crew);
}

static void member_work(struct member *member, unsigned index) {
    for (uint64_t joined = 0; (joined |= slots_with_tiles(member));)
        for (unsigned slot = 0; joined >> slot; slot++)
            if ((joined & bit(slot)) && !run_from_any_share(member->crew, slot, index, MAX_CLAIM))
                joined &= ~bit(slot);
}

static void *member_main(void *argument) {
    struct member *member = argument;
    unsigned index = (unsigned)(member - member->crew->members);
    while (!atomic_load(&member->crew->stopping)) {
        member_sleep(member, index);
        uint64_t spin_time = SPIN_TIME;
        for (uint64_t since = now_ns(), idle = 0; idle < spin_time; idle = now_ns() - since) {
            if (slots_with_tiles(member)) {
                member_work(member, index);
                since = now_ns();
                spin_time = SPIN_TIME;
            } else if (spin_relax(idle)) {
                spin_time = CROWDED_SPIN_TIME;
            }
        }
    }
    return NULL;
}

struct crew *crew_new(unsigned n_threads) {
    size_t size = sizeof(struct crew) + n_threads * sizeof(struct member);
    struct crew *crew = aligned_alloc(alignof(struct crew), size);
    if (!crew)
        return NULL;
    memset(crew, 0, size);
    crew->n_threads = n_threads;
    for (; crew->n_started < n_threads; crew->n_started++) {
        struct member *member = &crew->members[crew->n_started];
        member->crew = crew;
        int error = thread_start(&member->thread, "combine", member_main, member);
        if (error) {
            crew_free(crew);
            errno = error;
            return NULL;
        }
    }
    return crew;
}

void crew_free(struct crew *crew) {
    if (!crew)
        return;
    atomic_store(&crew->stopping, true);
    for (unsigned i = 0; i < crew->n_started; i++)
        member_wake(&crew->members[i]);
    for (unsigned i = 0; i < crew->n_started; i++)
        pthread_join(crew->members[i].thread, NULL);
    free(crew);
}

static bool slot_is_free(const struct crew *crew, unsigned slot) {
    struct shift *shift = crew->slots[slot];
    return !shift || atomic_load_explicit(&shift->unfinished, memory_order_acquire) == 0;
}

bool crew_post(struct crew *crew, struct shift *shift) {
    unsigned slot = 0;
    while (!slot_is_free(crew, slot))
        if (++slot == N_SLOTS)
            return false;
    shift->slot = slot;
    crew->slots[slot] = shift;

    /* A private copy, because threads start to write to the shift's lines at once. */
    const struct shift dealt = {.first_tile = shift->first_tile,
                                .end_tile = shift->end_tile,
                                .n_threads = shift->n_threads};
    uint64_t posted = 0;
    for (unsigned i = 0; i < dealt.n_threads; i++) {
        uint64_t n_tiles = share_start(&dealt, i + 1) - share_start(&dealt, i);
        atomic_store_explicit(&crew->members[i].unclaimed[slot], (int64_t)n_tiles,
                              memory_order_release);
        posted |= bit(i);
    }
    uint64_t sleepers = atomic_fetch_and(&crew->sleepers, ~posted) & posted;
    if (sleepers) {
        atomic_fetch_or(&crew->to_wake, sleepers);
        wake_next(crew);
    }
    return true;
}

bool crew_help(struct crew *crew, struct shift *shift) {
    /* The last share's thread is the last to wake. */
    return run_from_any_share(crew, shift->slot, shift->n_threads - 1, 1);
}

void crew_retire(struct crew *crew, struct shift *shift) {
    if (crew->slots[shift->slot] == shift)
        crew->slots[shift->slot] = NULL;
}
