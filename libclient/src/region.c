#include "libclient/src/region.h"

#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ipc/shared.h"
#include "libclient/src/messages.h"

bool region_register_as(coll_client *client, struct region *region, json_t *params, const int *fds,
                        size_t n_fds, struct error *error) {
    json_auto_t *result = client_ask_with_fds(client, "buffer.register", params, fds, n_fds, error);
    region->buffer = json_member_uint(result, "buffer");
    return result;
}

bool region_register(coll_client *client, struct region *region, int fd, const char *gpu,
                     struct error *error) {
    json_t *params =
        json_pack("{ss so ss*}", "memory", "host", "size", json_uint(region->size), "gpu", gpu);
    return region_register_as(client, region, params, &fd, 1, error);
}

bool region_create(coll_client *client, struct region *region, const char *label, uint64_t size,
                   const char *gpu, struct error *error) {
    int fd;
    *region = (struct region){.base = shared_create(label, size, &fd, error), .size = size};
    if (!region->base)
        return false;
    if (!region_register(client, region, fd, gpu, error))
        region_unmap(region);
    close(fd);
    return region->base;
}

void region_release(coll_client *client, const struct region *region) {
    client_tell(client, "buffer.release", json_pack("{so}", "buffer", json_uint(region->buffer)));
    client_flush(client);
}

void region_release_now(coll_client *client, const struct region *region) {
    struct error ignored;
    client_request(client, "buffer.release", json_pack("{so}", "buffer", json_uint(region->buffer)),
                   &ignored);
}

void region_unmap(struct region *region) {
    if (region->base)
        munmap(TAKE(region->base), region->size);
}

/* Regions that overlap are equal, so one byte finds the region around it. */
static int compare_regions(const void *first, const void *second) {
    const struct region *a = first, *b = second;
    if ((uintptr_t)a->base + a->size <= (uintptr_t)b->base)
        return -1;
    return (uintptr_t)b->base + b->size <= (uintptr_t)a->base;
}

static struct region *find_allocation(coll_client *client, const void *address) {
    struct region **found =
        tfind(&(struct region){(char *)address, 1}, &client->allocations, compare_regions);
    return found ? *found : NULL;
}

struct region *allocation_use(coll_client *client, const void *address) {
    HOLD(&client->lock);
    struct region *region = find_allocation(client, address);
    if (region)
        region->n_users++;
    return region;
}

static void allocation_free(void *region) {
    region_unmap(region);
    free(region);
}

void allocations_free(coll_client *client) {
    tdestroy(TAKE(client->allocations), allocation_free);
}

static bool allocate(coll_client *client, size_t size, void **memory, struct error *error) {
    if (size > MAX_BYTES)
        return error_set(error, ERROR_LIMIT, "\"size\" is too large: %zu", size);
    AUTO_FREE struct region *region = malloc(sizeof(*region));
    if (!region)
        return error_no_memory(error);
    if (!region_create(client, region, "coll_alloc", MAX(size, 1), NULL, error))
        return false;

    HOLD(&client->lock);
    if (!tsearch(region, &client->allocations, compare_regions)) {
        region_release(client, region);
        region_unmap(region);
        return error_no_memory(error);
    }
    *memory = TAKE(region)->base;
    return true;
}

coll_status coll_alloc(coll_client *client, size_t size, void **memory) {
    struct error error;
    return status_of(client_check(client, &error) && check_given(memory, "memory", &error) &&
                         allocate(client, size, memory, &error),
                     &error);
}

static struct region *withdraw_allocation(coll_client *client, void *memory, struct error *error) {
    HOLD(&client->lock);
    struct region *region = find_allocation(client, memory);

    if (region && region->n_users)
        flights_poll_all(client);
    if (!region || region->base != memory) {
        error_set(error, ERROR_INVALID, "\"memory\" did not come from this client's coll_alloc");
    } else if (region->n_users) {
        error_set(error, ERROR_INVALID, "an unfinished operation or a graph uses this \"memory\"");
    } else {
        tdelete(region, &client->allocations, compare_regions);
        region_release(client, region);
        return region;
    }
    return NULL;
}

coll_status coll_free(coll_client *client, void *memory) {
    struct error error;
    struct region *region;

    if (!memory)
        return COLL_OK;
    if (!client_check(client, &error) || !(region = withdraw_allocation(client, memory, &error)))
        return failure_report(&error);
    allocation_free(region);
    return COLL_OK;
}
