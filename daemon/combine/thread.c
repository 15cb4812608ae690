#include "daemon/combine/thread.h"

#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "protocol/util.h"

int thread_start(pthread_t *thread, const char *name, void *(*function)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}

static uint64_t quota_in_cores(void) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file)
        return UINT64_MAX;
    char line[64], *rest;
    bool has_line = fgets(line, sizeof line, file);
    fclose(file);
    if (!has_line)
        return UINT64_MAX;
    /* Without a limit the quota is "max", where both conversions stop. */
    uint64_t quota = strtoull(line, &rest, 10), period = strtoull(rest, NULL, 10);
    return period ? divide_up(quota, period) : UINT64_MAX;
}

unsigned usable_cores(void) {
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = quota_in_cores();
    return cores < 1 || quota < 1 ? 1 : (unsigned)MIN((uint64_t)cores, quota);
}
