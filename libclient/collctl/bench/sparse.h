/* The sparse value that a rank sends. The size is that of its matrix; the count is its rows. */
#pragma once

#include "operation.h"

void sparse_plan_input(struct trial *trial);
void sparse_fill(struct trial *trial, size_t slot, char *input);
coll_sparse sparse_input(const struct trial *trial, const struct slot *slot);

/* Compares rows and values in host memory with what the source sent from this slot. */
size_t sparse_count_wrong_copy(const struct trial *trial, int source, size_t slot,
                               const int64_t *rows, const char *values);
