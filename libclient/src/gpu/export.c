#include "libclient/src/gpu/export.h"

#include <uthash.h>
#include <utlist.h>

#include "libclient/src/gpu/replay.h"
#include "libclient/src/messages.h"
#include "protocol/base64.h"

struct export_key {
    uint64_t first_id, last_id;
    uint64_t worker;
};

struct piece {
    CUdeviceptr address;
    size_t size;
    uint64_t id;
};

struct export {
    struct region region;
    struct export_key key;
    bool is_findable;
    UT_hash_handle hh;
    struct export *prev, *next;
    size_t n_pieces;
    struct piece pieces[];
};

static uint64_t allocation_id(CUdeviceptr address) {
    unsigned long long id = 0;
    cuda.cuPointerGetAttributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_BUFFER_ID},
                                &(void *){&id}, address);
    return id;
}

static bool pieces_exist(const struct piece *pieces, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (allocation_id(pieces[i].address) != pieces[i].id)
            return false;
    return true;
}

static bool overlaps(const struct region *region, const char *address, uint64_t size) {
    return address < region->base + region->size && region->base < address + size;
}

static void hide(struct gpu_state *state, struct export *export) {
    if (export->is_findable)
        HASH_DEL(state->exports_by_key, export);
    export->is_findable = false;
}

/* Locked. Takes it off the lists, for the caller to release and free, unless it is in use. */
static bool withdraw(coll_client *client, struct export *export) {
    if (export->region.n_users)
        flights_poll_all(client);
    if (export->region.n_users)
        return false;
    hide(client->gpu, export);
    DL_DELETE(client->gpu->exports, export);
    return true;
}

/* Looks only at those that overlap the array, unless that is NULL. */
static void release_freed(coll_client *client, const struct array *array) {
    struct export *export, *next;

    DL_FOREACH_SAFE(client->gpu->exports, export, next) {
        if ((array && !overlaps(&export->region, array->address, array->bytes)) ||
            (export->is_findable && pieces_exist(export->pieces, export->n_pieces)))
            continue;
        HOLD(&client->lock);
        hide(client->gpu, export);
        if (!withdraw(client, export))
            continue;
        region_release(client, &export->region);
        free(export);
    }
}

bool gpu_unregister(coll_client *client, const void *memory, size_t size) {
    struct export *export, *next;
    bool is_unmapped = true;

    HOLD(&client->setup);
    if (!client->gpu)
        return true;
    DL_FOREACH_SAFE(client->gpu->exports, export, next) {
        if (!overlaps(&export->region, memory, size))
            continue;
        pthread_mutex_lock(&client->lock);
        if (export->region.n_users)
            replays_sweep(client, false);
        bool is_idle = withdraw(client, export);
        pthread_mutex_unlock(&client->lock);
        is_unmapped &= is_idle;
        if (is_idle) {
            region_release_now(client, &export->region);
            free(export);
        }
    }
    return is_unmapped;
}

void exports_sweep(coll_client *client) {
    release_freed(client, NULL);
}

void exports_free(struct gpu_state *state) {
    struct export *export, *next;
    HASH_CLEAR(hh, state->exports_by_key);
    DL_FOREACH_SAFE(state->exports, export, next)
        free(export);
}

static struct region *find_export(coll_client *client, const struct export_key *key,
                                  const struct array *array) {
    struct export *export;

    pthread_mutex_lock(&client->lock);
    /* NOLINTNEXTLINE(clang-analyzer-core.Undefined*): it cannot read words as bytes */
    HASH_FIND(hh, client->gpu->exports_by_key, key, sizeof(*key), export);
    if (export)
        export->region.n_users++;
    pthread_mutex_unlock(&client->lock);
    if (!export)
        return NULL;
    /* The key vouches for the ends, but virtual memory can be mapped again in other ways. */
    struct region *region = &export->region;
    if (array->address >= region->base &&
        array->address + array->bytes <= region->base + region->size &&
        (array->sharing == SHARING_IPC || pieces_exist(export->pieces, export->n_pieces)))
        return region;
    region->n_users--;
    return NULL;
}

/* 0 if they cannot travel in one request. */
static size_t list_pieces(const struct array *array, struct piece pieces[MAX_LINE_FDS]) {
    CUdeviceptr at = (uintptr_t)array->address, end = at + array->bytes;
    size_t n = 0;

    for (; at < end; n++) {
        struct piece *piece = &pieces[n];
        if (n == MAX_LINE_FDS ||
            cuda.cuMemGetAddressRange(&piece->address, &piece->size, at) != CUDA_SUCCESS)
            return 0;
        piece->id = allocation_id(at);
        at = piece->address + piece->size;
    }
    return n;
}

static json_t *describe_allocation(const struct lane *lane, const struct region *region,
                                   struct error *error) {
    char text[BASE64_TEXT_SIZE(sizeof(CUipcMemHandle))];
    CUipcMemHandle handle;

    if (!cuda_check(cuda.cuIpcGetMemHandle(&handle, (uintptr_t)region->base),
                    "export GPU memory, which may need room in this mount namespace's /dev/shm",
                    error))
        return NULL;
    base64_encode(&handle, sizeof(handle), text);
    return json_pack("{ss ss ss so}", "memory", memory_names[MEMORY_CUDA_IPC], "gpu", lane->worker,
                     "handle", text, "size", json_uint(region->size));
}

static json_t *describe_pieces(const struct lane *lane, const struct export *export,
                               struct fd_list *fds) {
    json_auto_t *sizes = json_array();

    for (const struct piece *piece = export->pieces; fds->n < export->n_pieces; piece++) {
        CUmemGenericAllocationHandle handle;
        if (cuda.cuMemRetainAllocationHandle(&handle, (void *)piece->address) != CUDA_SUCCESS)
            return NULL;
        CUresult result = cuda.cuMemExportToShareableHandle(
            &fds->fds[fds->n], handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        cuda.cuMemRelease(handle);
        if (result != CUDA_SUCCESS)
            return NULL;
        fds->n++;
        json_array_append_new(sizes, json_uint(piece->size));
    }
    return json_pack("{ss ss sO}", "memory", memory_names[MEMORY_CUDA_VMM], "gpu", lane->worker,
                     "sizes", sizes);
}

bool export_own(const struct lane *lane, struct region *region, struct error *error) {
    json_t *params = describe_allocation(lane, region, error);
    return params && region_register_as(lane->device->client, region, params, NULL, 0, error);
}

static bool add_export(const struct lane *lane, const struct export_key *key,
                       const struct array *array, struct region **region, struct error *error) {
    coll_client *client = lane->device->client;
    CLEANUP(fd_list_close) struct fd_list fds = {0};
    struct piece pieces[MAX_LINE_FDS];
    struct export *outdated;

    IN_CONTEXT(lane->device->context);
    size_t n = list_pieces(array, pieces);
    if (!n)
        return true;
    AUTO_FREE struct export *export = malloc(sizeof(*export) + n * sizeof(*pieces));
    if (!export)
        return error_no_memory(error);
    uint64_t size = pieces[n - 1].address + pieces[n - 1].size - pieces[0].address;
    *export =
        (struct export){{(char *)pieces[0].address, size, .n_users = 1}, *key, true, .n_pieces = n};
    memcpy(export->pieces, pieces, n * sizeof(*pieces));
    json_t *params = array->sharing == SHARING_IPC
                         ? describe_allocation(lane, &export->region, error)
                         : describe_pieces(lane, export, &fds);
    if (!params)
        return true;
    /* The worker closes what used to be at this address before it opens what is there now. */
    release_freed(client, array);
    if (!region_register_as(client, &export->region, params, fds.fds, fds.n, error))
        return false;

    HOLD(&client->lock);
    HASH_FIND(hh, client->gpu->exports_by_key, key, sizeof(*key), outdated);
    if (outdated)
        hide(client->gpu, outdated);
    HASH_ADD(hh, client->gpu->exports_by_key, key, sizeof(*key), export);
    export->is_findable = export->hh.tbl;
    DL_APPEND(client->gpu->exports, export);
    *region = &TAKE(export)->region;
    return true;
}

bool export_use(const struct lane *lane, const struct array *array, struct region **region,
                struct error *error) {
    coll_client *client = lane->device->client;
    struct export_key key = {array->first_id, array->last_id, lane->worker_hash};

    *region = NULL;
    if (array->sharing == SHARING_NONE || (*region = find_export(client, &key, array)))
        return true;
    HOLD(&client->setup);
    return (*region = find_export(client, &key, array)) ||
           add_export(lane, &key, array, region, error);
}
