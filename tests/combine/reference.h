/* The rules of combine.h and merge.h, one element at a time and with none of the product's code. */
#pragma once

#include "daemon/combine/combine.h"
#include "daemon/combine/merge.h"

double reference_decode(enum dtype dtype, uint64_t bits);
uint64_t reference_encode(enum dtype dtype, double value);

void reference_combine(const struct combine *combine);
uint64_t reference_merge(const struct merge *merge);
