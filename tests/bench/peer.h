/* What the C peers share: a float32 sum all-reduce, measured by collctl bench's own code. Each
 * result is a line of JSON for compare.py. */
#pragma once

#include "libclient/collctl/method/measure.h"
#include "libclient/collctl/method/sizes.h"

struct peer {
    const struct memory_kind *memory;
    /* Optional: sets up communication. With the first operation, it is measured as startup. */
    void (*connect)(struct team *team);
    void (*all_reduce)(const void *send, void *recv, size_t count);
};

struct peer_options {
    size_t ranks;
    size_t budget_ms;
    struct sizes sizes; /* may be empty, to measure startup alone */
    size_t startup_size;
};

/* Exits on a usage error. */
void peer_parse_options(int argc, char **argv, struct peer_options *options);

void peer_report_version(const char *format, ...) PRINTF(1, 2);
void peer_run(const struct peer *peer, const struct peer_options *options, struct team *team);
