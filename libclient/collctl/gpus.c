/* collctl gpus. */
#include "collctl.h"
#include "table.h"
#include "units.h"

static void print_cuda(FILE *out, const json_t *version) {
    fputs(cuda_version_text(json_integer_value(version)).text, out);
}

static void print_nccl(FILE *out, const json_t *version) {
    fputs(nccl_version_text(json_integer_value(version)).text, out);
}

static const struct column columns[] = {
    {"GPU", "name"},
    {"STATE", "state"},
    {"PID", "pid"},
    {"RESTARTS", "restarts"},
    {"MEMORY", "memory_bytes", print_bytes},
    {"CUDA", "driver_version", print_cuda},
    {"NCCL", "nccl_version", print_nccl},
    {"MPS", "mps"},
    {"MODEL", "model"},
    {"UUID", "uuid"},
    {0},
};

static void print_gpus(const json_t *list) {
    if (json_array_size(json_object_get(list, "gpus")))
        table_print_of_node(columns, list, "gpus");
    else
        printf("Node %s serves host memory only.\n", text_at(list, "node"));
}

int command_gpus(const struct invocation *invocation) {
    return query_and_print(invocation, "gpu.list", NULL, print_gpus);
}
