/* Waiting on shared memory without sleeping, in a way that gives way when cores are short. */
#pragma once

#include <sched.h>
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

/* One turn of a spin that has found nothing for idle_ns. After the time in which a running peer
 * answers, the peer may be waiting for this very core. */
static inline void spin_relax(uint64_t idle_ns) {
    if (idle_ns > 2 * MICROSECOND) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* How long to sleep between looks at a word that nobody can signal, such as one that a GPU writes.
 * The delay stays a small part of the time already waited. */
static inline uint64_t poll_interval_ns(uint64_t idle_ns) {
    uint64_t interval = idle_ns / 32;
    return interval < 4 * MILLISECOND ? interval : 4 * MILLISECOND;
}
