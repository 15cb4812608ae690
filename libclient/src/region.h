/* Memory that colld knows as a buffer. */
#pragma once

#include <collclient.h>
#include <stdatomic.h>

#include "protocol/error.h"

struct region {
    char *base;
    uint64_t size;
    uint64_t buffer;
    _Atomic unsigned n_users; /* operations; it rises from 0 only under the client's lock */
};

/* Shared host memory, registered. */
bool region_create(coll_client *client, struct region *region, const char *label, uint64_t size,
                   const char *gpu, struct error *error);

/* Takes over the parameters of buffer.register. */
bool region_register_as(coll_client *client, struct region *region, json_t *params, const int *fds,
                        size_t n_fds, struct error *error);

/* Registers a memfd of the region's size. */
bool region_register(coll_client *client, struct region *region, int fd, const char *gpu,
                     struct error *error);

/* Locked. Tells colld to let go of the buffer, without waiting. */
void region_release(coll_client *client, const struct region *region);

/* The same without the lock. It returns once colld has. */
void region_release_now(coll_client *client, const struct region *region);
void region_unmap(struct region *region);

/* The coll_alloc memory that holds the address, with one more user; or NULL. */
struct region *allocation_use(coll_client *client, const void *address);
void allocations_free(coll_client *client);
