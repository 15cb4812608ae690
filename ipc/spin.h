/* Waiting on shared memory without sleeping, in a way that gives way when cores are short. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec timespec_from_ns(uint64_t ns) {
    return (struct timespec){.tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND)};
}

/* A yield that takes longer than this has let another thread run. */
#define EMPTY_YIELD_NS (2 * MICROSECOND)
#define LEAST_SPIN_NS 250
#define MOST_SPIN_NS (16 * MICROSECOND)

/* One turn of a spin that has found nothing for idle_ns. The peer may be waiting for this very
 * core, but a yield also delays its answer; so yields grow rare while nobody takes them up.
 * True if somebody just has. */
static inline bool spin_relax(uint64_t idle_ns) {
    static _Thread_local uint64_t patience_ns, yielded_ns;

    if (idle_ns < yielded_ns)
        yielded_ns = 0;
    if (idle_ns - yielded_ns >= patience_ns) {
        uint64_t start = now_ns();
        sched_yield();
        uint64_t away_ns = now_ns() - start, longer = 2 * patience_ns + LEAST_SPIN_NS;
        patience_ns = away_ns > EMPTY_YIELD_NS ? 0 : longer < MOST_SPIN_NS ? longer : MOST_SPIN_NS;
        yielded_ns = idle_ns + away_ns;
        return away_ns > EMPTY_YIELD_NS;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return false;
}

/* How long to sleep between looks at a word that nobody can signal, such as one that a GPU writes.
 * The delay stays a small part of the time already waited. */
static inline uint64_t poll_interval_ns(uint64_t idle_ns) {
    uint64_t interval = idle_ns / 128;
    return interval < 4 * MILLISECOND ? interval : 4 * MILLISECOND;
}
