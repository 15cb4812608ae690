/* Users who do not trust each other, and checks that apply to host and GPU memory alike. */
#pragma once

#include "tests/service/library.h"
#include "tests/service/program.h"

enum {
    TEAM = 61000, /* a Unix group, of which Alice and Bob are members and Carol is not */
    WORKSPACE_BYTES = 4 << 20
};

extern const struct account alice, bob, carol;

/* keys is more of a host-only configuration. */
const char *config_with(const char *keys);

/* The reply to registering a new memfd. */
json_t *register_memfd(struct wire *wire, size_t size);

/* Runs operations of every kind that passes through memory of colld's own, and leaves nothing
 * behind. The connection takes one seat for each of the buffers, which have WORKSPACE_BYTES. Inputs
 * that are all zero give outputs that are all zero. */
void use_staging(struct wire *wire, const int64_t *buffers, int n_buffers, int count);
void assert_all_zero(const void *memory, size_t size);

/* Sums with the program of guest.c, which is given these arguments. False if it says instead what
 * its namespace lacks. */
bool sum_with_guest(const char *memory, const char *shm, int count);
