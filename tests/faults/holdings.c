#include "tests/faults/holdings.h"

#include <inttypes.h>
#include <stdio.h>

#include "tests/faults/troupe.h"
#include "tests/support/rank.h"
#include "tests/support/usage.h"

enum {
    GAUGE_START_MS = 30000,
    /* The driver keeps some for itself, such as page tables. Any client holds more. */
    GPU_SLACK_BYTES = 8 * MiB
};

static _Atomic int64_t *free_gpu_bytes;

void holdings_watch_gpu(void) {
    free_gpu_bytes = shared_memory(sizeof *free_gpu_bytes);
    if (fork_child() == 0)
        for (gpu = gpu_open();; sleep_ms(20))
            *free_gpu_bytes = (int64_t)gpu->free_bytes();
    for (int64_t deadline = now_ms() + GAUGE_START_MS; *free_gpu_bytes == 0; sleep_ms(5))
        if (now_ms() > deadline)
            give_up("the GPU's free memory cannot be read");
}

void holdings_add(struct holdings *holdings, const json_t *status) {
    pid_t colld = (pid_t)integer_at(status, "pid"),
          worker = (pid_t)integer_at(status, "gpus.0.pid");
    int64_t *held = holdings->of_node[holdings->n_nodes++];
    held[HOLDING_CONNECTIONS] = integer_at(status, "connections");
    held[HOLDING_BUFFERS] = integer_at(status, "buffers.count");
    held[HOLDING_DESCRIPTORS] = usage_descriptors(colld);
    held[HOLDING_MAPPINGS] = usage_shared_mappings(colld);
    held[HOLDING_WORKER_DESCRIPTORS] = usage_descriptors(worker);
    held[HOLDING_WORKER_MAPPINGS] = usage_shared_mappings(worker);
    holdings->free_gpu_bytes = free_gpu_bytes ? *free_gpu_bytes : 0;
}

bool holdings_exceed(const struct holdings *holdings, const struct holdings *baseline) {
    for (int node = 0; node < holdings->n_nodes; node++)
        for (int i = 0; i < N_HOLDINGS; i++)
            if (holdings->of_node[node][i] > baseline->of_node[node][i])
                return true;
    return holdings->free_gpu_bytes < baseline->free_gpu_bytes - GPU_SLACK_BYTES;
}

void holdings_print(const struct holdings *holdings, const struct holdings *baseline) {
    static const char *const names[N_HOLDINGS] = {"connections",        "buffers",
                                                  "descriptors",        "mappings",
                                                  "worker descriptors", "worker mappings"};
    for (int node = 0; node < holdings->n_nodes; node++) {
        printf("node%d holds (at the baseline):", node);
        for (int i = 0; i < (free_gpu_bytes ? N_HOLDINGS : HOLDING_WORKER_DESCRIPTORS); i++)
            printf("%s %" PRId64 " %s (%" PRId64 ")", i ? "," : "", holdings->of_node[node][i],
                   names[i], baseline->of_node[node][i]);
        printf("\n");
    }
    if (free_gpu_bytes)
        printf("free GPU memory: %.1f MiB (%.1f at the baseline)\n",
               (double)holdings->free_gpu_bytes / MiB, (double)baseline->free_gpu_bytes / MiB);
}
