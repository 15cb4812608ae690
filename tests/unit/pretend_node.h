/* Runs plans in host memory, with a region of it standing in for each GPU. A step fails the test if
 * it leaves its place's memory or breaks the contract of combine.h or of NCCL. */
#pragma once

#include "daemon/plan/plan.h"

#define N_PRETEND_GPUS 6
#define REGION_BYTES (8 * MiB)

void pretend_node_start(void);

/* What a place holds besides the workspace. NO_GPU is the host. */
char *pretend_region(int place);

/* An empty plan without a traffic limit. */
struct plan pretend_plan(gpu_set gpus, gpu_set communicator);

/* `before` is the plan as it was when it had no steps: what was used then is out of bounds. */
void pretend_run(const struct plan *before, const struct plan *plan);

/* How many exchanges of a kind have run. */
uint64_t pretend_exchanges(enum exchange_kind kind);
