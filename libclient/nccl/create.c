/* Making communicators: from a unique id, by splitting and by shrinking. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "libclient/nccl/batch.h"
#include "libclient/nccl/device.h"
#include "libclient/nccl/finish.h"
#include "libclient/nccl/job.h"

#define PREFIX "nccl-"
#define ID_DIGITS 32

/* An id is the group's name. It is random, so two jobs never meet. */
static ncclResult_t draw_id(ncclUniqueId *id) {
    uint64_t random[2];
    if (getentropy(random, sizeof(random)) < 0)
        return fail(ncclSystemError, "cannot draw an id: %s", strerror(errno));
    *id = (ncclUniqueId){0};
    snprintf(id->internal, sizeof(id->internal), PREFIX "%016" PRIx64 "%016" PRIx64, random[0],
             random[1]);
    return ncclSuccess;
}

static ncclResult_t check_id(const ncclUniqueId *id) {
    const char *digits = id->internal + strlen(PREFIX);
    if (strncmp(id->internal, PREFIX, strlen(PREFIX)) == 0 && !digits[ID_DIGITS] &&
        strspn(digits, "0123456789abcdef") == ID_DIGITS)
        return ncclSuccess;
    return fail(ncclInvalidArgument,
                "the id did not come from this library: every rank must run through colld");
}

/* Leaves *is_blocking alone unless something sets it. The other fields tune NCCL's own kernels. */
static ncclResult_t read_config(const ncclConfig_t *config, bool *is_blocking) {
    static const ncclConfig_t initialized = NCCL_CONFIG_INITIALIZER;
    if (config && config->magic != initialized.magic)
        return fail(ncclInvalidArgument, "config has not been set to NCCL_CONFIG_INITIALIZER");
    if (config && config->blocking != NCCL_CONFIG_UNDEF_INT) {
        if (config->blocking != 0 && config->blocking != 1)
            return fail(ncclInvalidArgument, "config has blocking %d", config->blocking);
        *is_blocking = config->blocking;
    }
    *is_blocking = setting("NCCL_COMM_BLOCKING", *is_blocking);
    return ncclSuccess;
}

static ncclResult_t meet(const struct job *job) {
    TRY(result_of(coll_barrier(job->comm->group, NULL)));
    return result_of(coll_group_wait(job->comm->group));
}

/* The handle is there while the job runs, so that another thread can abort it. */
static ncclResult_t hand_out(ncclComm_t comm, struct job job, ncclComm_t *out) {
    *out = comm;
    if (!comm)
        return job_start(job);
    comm_ref(comm);
    ncclResult_t result = job_start(job);
    if (result != ncclSuccess && result != ncclInProgress) {
        *out = NULL;
        comm_close(comm);
    }
    comm_unref(comm);
    return result;
}

/* For a communicator whose join has ended in this way. */
static ncclResult_t meet_others(ncclComm_t comm, ncclResult_t joined, ncclComm_t *out) {
    if (joined == ncclSuccess)
        return hand_out(comm, (struct job){meet, comm}, out);
    comm_close(comm);
    return joined;
}

static ncclResult_t init(ncclComm_t *out, int size, const ncclUniqueId *id, int rank, int device,
                         const ncclConfig_t *config) {
    const char *gpu = getenv("COLLD_GPU");
    struct uuid_text uuid;
    bool is_blocking = true;

    TRY(require(out, "comm"));
    *out = NULL;
    if (rank < 0 || rank >= size)
        return fail(ncclInvalidArgument, "there is no rank %d among %d", rank, size);
    TRY(check_id(id));
    TRY(read_config(config, &is_blocking));
    if (device != NO_DEVICE)
        TRY(device_uuid(device, &uuid));
    gpu = device == NO_DEVICE ? NULL : gpu && *gpu ? gpu : uuid.text;

    ncclComm_t comm = comm_new(NULL, device, is_blocking);
    return comm ? meet_others(comm, comm_join(comm, id->internal, rank, size, gpu), out)
                : ncclSystemError;
}

NCCL_API(ncclResult_t, ncclGetUniqueId, ncclUniqueId *uniqueId) {
    TRY(require(uniqueId, "uniqueId"));
    return draw_id(uniqueId);
}

NCCL_API(ncclResult_t, ncclCommInitRank, ncclComm_t *comm, int nranks, ncclUniqueId commId,
         int rank) {
    return batch_note(init(comm, nranks, &commId, rank, device_current(), NULL));
}

NCCL_API(ncclResult_t, ncclCommInitRankConfig, ncclComm_t *comm, int nranks, ncclUniqueId commId,
         int rank, ncclConfig_t *config) {
    return batch_note(init(comm, nranks, &commId, rank, device_current(), config));
}

NCCL_API(ncclResult_t, ncclCommInitRankScalable, ncclComm_t *newcomm, int nranks, int myrank,
         int nId, ncclUniqueId *commIds, ncclConfig_t *config) {
    return batch_note(nId > 0 && commIds
                          ? init(newcomm, nranks, commIds, myrank, device_current(), config)
                          : fail(ncclInvalidArgument, "commIds is empty"));
}

NCCL_API(ncclResult_t, ncclCommInitAll, ncclComm_t *comm, int ndev, const int *devlist) {
    bool has_devices = device_current() != NO_DEVICE;
    ncclResult_t result = ncclSuccess;
    ncclUniqueId id = {0};
    int n = 0;

    TRY(require(comm, "comm"));
    if (ndev < 0)
        return fail(ncclInvalidArgument, "ndev is %d", ndev);
    TRY(draw_id(&id));
    batch_begin();
    for (; n < ndev && result == ncclSuccess; n++) {
        int device = !has_devices ? NO_DEVICE : devlist ? devlist[n] : n;
        result = has_devices && device < 0
                     ? fail(ncclInvalidArgument, "this process has no device %d", device)
                     : init(&comm[n], ndev, &id, n, device, NULL);
    }
    /* Those before the one that failed would wait for it. */
    for (int i = 0; result != ncclSuccess && i < n - 1; i++)
        comm_abort(TAKE(comm[i]));
    batch_note(result);
    return batch_end(true);
}

/* Every rank comes to the same name, and it does not grow with each generation. */
static void name_child(char name[CHILD_NAME_BYTES], const coll_group *parent, uint64_t seed) {
    const char *stem = coll_group_name(parent);
    snprintf(name, CHILD_NAME_BYTES, PREFIX "%016" PRIx64,
             hash_data(hash_data(0, stem, strlen(stem)), &seed, sizeof(seed)));
}

static ncclResult_t run_split(const struct job *job) {
    ncclComm_t parent = job->comm;
    coll_group *group;

    /* Read first: an abort sets it last, and must not be recovered from. */
    bool needs_recovery = parent->needs_recovery;
    if (parent->is_aborted || (job->child && job->child->is_aborted))
        return fail(ncclInvalidUsage, "the communicator has been aborted");
    if (needs_recovery) {
        TRY(result_of(coll_group_recover(parent->group)));
        parent->needs_recovery = false;
    }
    TRY(result_of(coll_group_split(parent->group, job->name, job->color, job->key, &group)));
    if (job->child)
        job->child->group = group;
    return ncclSuccess;
}

static ncclResult_t prepare_child(ncclComm_t parent, const ncclConfig_t *config, ncclComm_t *out,
                                  coll_group **group, bool *is_blocking) {
    TRY(require(out, "newcomm"));
    TRY(comm_seat(parent, group));
    *out = NULL;
    *is_blocking = parent->is_blocking;
    return read_config(config, is_blocking);
}

static ncclResult_t split(ncclComm_t parent, int color, int key, ncclComm_t *out,
                          const ncclConfig_t *config) {
    struct job job = {run_split, parent, .color = color, .key = key};
    coll_group *group;
    bool is_blocking;

    TRY(prepare_child(parent, config, out, &group, &is_blocking));
    if (color < NCCL_SPLIT_NOCOLOR)
        return fail(ncclInvalidArgument, "color is %d, but must not be negative", color);
    if (color == NCCL_SPLIT_NOCOLOR)
        job.color = COLL_NO_COLOR;
    else if (!(job.child = comm_new(parent->client, parent->device, is_blocking)))
        return ncclSystemError;
    name_child(job.name, group, ++parent->n_splits);
    return hand_out(job.child, job, out);
}

NCCL_API(ncclResult_t, ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
         ncclConfig_t *config) {
    return batch_note(split(comm, color, key, newcomm, config));
}

/* Excluded ranks do not call, so only shrinks with the same list are counted alike by all. */
static ncclResult_t seed_shrink(ncclComm_t parent, const struct rank_set *excluded,
                                uint64_t *seed) {
    uint64_t hash = hash_data(0, excluded, sizeof(*excluded));
    uint64_t *shrinks = reallocarray(parent->shrinks, parent->n_shrinks + 1, sizeof(*shrinks));
    *seed = hash;
    if (!shrinks)
        return fail(ncclSystemError, "out of memory");
    for (unsigned i = 0; i < parent->n_shrinks; i++)
        *seed += shrinks[i] == hash;
    shrinks[parent->n_shrinks++] = hash;
    parent->shrinks = shrinks;
    return ncclSuccess;
}

/* colld leaves out ranks that have gone, and NCCL's callers count on the size. */
static ncclResult_t check_survivors(const coll_group *parent, const struct rank_set *excluded,
                                    const coll_group *child) {
    const int *kept = coll_group_parent_ranks(child), *end = kept + coll_group_size(child);
    for (int rank = 0; rank < coll_group_size(parent); rank++) {
        if (kept < end && *kept == rank)
            kept++;
        else if (!rank_set_has(excluded, (uint32_t)rank))
            return fail(ncclRemoteError, "rank %d has gone, but the shrink does not exclude it",
                        rank);
    }
    return ncclSuccess;
}

static ncclResult_t shrink(ncclComm_t parent, const int *ranks, int n, ncclComm_t *out,
                           const ncclConfig_t *config, int flags) {
    struct rank_set excluded = {0};
    coll_group *group, *shrunk = NULL;
    char name[CHILD_NAME_BYTES];
    bool is_blocking;
    uint64_t seed;

    TRY(prepare_child(parent, config, out, &group, &is_blocking));
    if (!ranks || n <= 0)
        return fail(ncclInvalidArgument, "excludeRanksList is empty");
    for (const int *rank = ranks; rank < ranks + n; rank++) {
        if (*rank < 0 || *rank >= coll_group_size(group) || *rank == coll_group_rank(group))
            return fail(ncclInvalidArgument, "rank %d of %d cannot exclude rank %d",
                        coll_group_rank(group), coll_group_size(group), *rank);
        rank_set_add(&excluded, (uint32_t)*rank);
    }
    TRY(seed_shrink(parent, &excluded, &seed));
    name_child(name, group, seed);
    if (flags & NCCL_SHRINK_ABORT)
        comm_interrupt(parent);

    ncclComm_t child = comm_new(parent->client, parent->device, is_blocking);
    if (!child)
        return ncclSystemError;
    ncclResult_t result = result_of(coll_group_shrink(group, name, ranks, (size_t)n, &shrunk));
    child->group = shrunk;
    return meet_others(child, shrunk ? check_survivors(group, &excluded, shrunk) : result, out);
}

NCCL_API(ncclResult_t, ncclCommShrink, ncclComm_t comm, int *excludeRanksList,
         int excludeRanksCount, ncclComm_t *newcomm, ncclConfig_t *config, int shrinkFlags) {
    return batch_note(
        shrink(comm, excludeRanksList, excludeRanksCount, newcomm, config, shrinkFlags));
}
