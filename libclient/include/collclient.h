/* libcollclient: collectives on GPU and host memory, run by the node's colld.
 *
 * Failure. A call that can fail returns a coll_status, and coll_last_error() then says who and
 * why. The library never prints and never exits.
 *
 * Threads. A client may be used from any number of threads. One thread at a time submits
 * operations on a group, recovers it or leaves it; the other group calls may come from any thread.
 * A request belongs to one thread at a time. A forked child's calls on inherited handles are
 * refused.
 *
 * Ownership. Strings and arrays that are passed in are copied before the call returns. Buffers stay
 * in use until the operation has finished; after a failure, GPU buffers stay in use until the
 * stream has passed it. Whatever an operation reports into must stay valid until coll_group_wait()
 * or a wait on its request has returned for it; synchronising the stream is not enough. */
#ifndef COLLCLIENT_H
#define COLLCLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct coll_client coll_client;
typedef struct coll_group coll_group;
typedef struct coll_request coll_request;

/* A cudaStream_t or CUstream; NULL is the default stream. Unused for plain host memory. */
typedef void *coll_stream;

typedef enum coll_status {
    COLL_OK,
    COLL_INVALID,
    COLL_NOT_FOUND,
    COLL_EXISTS,
    COLL_DENIED,
    COLL_LIMIT,
    COLL_MISMATCH,
    COLL_TIMEOUT,
    COLL_PEER_LOST,
    COLL_ABORTED,
    COLL_UNAVAILABLE,
    COLL_PENDING /* not a failure: the request has not finished yet */
} coll_status;

typedef enum coll_dtype {
    COLL_INT8,
    COLL_UINT8,
    COLL_INT32,
    COLL_UINT32,
    COLL_INT64,
    COLL_UINT64,
    COLL_FLOAT16,
    COLL_BFLOAT16,
    COLL_FLOAT32,
    COLL_FLOAT64,
    COLL_FLOAT8_E4M3,
    COLL_FLOAT8_E5M2
} coll_dtype;

typedef enum coll_op {
    COLL_SUM,
    COLL_PROD,
    COLL_MIN,
    COLL_MAX,
    COLL_AVG,
    COLL_OP_LAST = 0x7fffffff /* leaves room for scaled sums */
} coll_op;

/* ---- Errors and names. All are thread-safe and cannot fail. ---- */

typedef struct coll_failure {
    coll_status status;
    const char *message;
    const int *ranks; /* the ranks at fault, ascending */
    size_t n_ranks;
    uint64_t epoch;  /* 0 if the failure concerns none */
    bool written;    /* the output may have changed */
    uint64_t needed; /* the capacity that would have sufficed, or 0 */
} coll_failure;

/* The calling thread's latest failure, valid until its next call that fails. */
const char *coll_last_error(void);
const coll_failure *coll_last_failure(void);

/* The protocol's names, such as "peer_lost", or NULL for a value outside the enumeration. */
const char *coll_status_name(coll_status status);
const char *coll_dtype_name(coll_dtype dtype);
const char *coll_op_name(coll_op op);
size_t coll_dtype_size(coll_dtype dtype); /* 0 outside the enumeration */
const char *coll_version(void);

/* ---- Clients ---- */

/* Connects to path, or if that is NULL to $COLLD_SOCKET or the default socket.
 * COLL_UNAVAILABLE if no daemon listens there. */
coll_status coll_connect(const char *path, coll_client **client);

/* Leaves and frees the client's groups, and frees its requests and coll_alloc memory. Unfinished
 * operations fail, and the calling thread's open bundle is discarded. No other thread may be using
 * the client or have a bundle open on it. Accepts NULL. */
void coll_disconnect(coll_client *client);

/* Sends one protocol request and waits for its reply. params is a JSON object or NULL. If result is
 * not NULL it receives JSON text, which the caller frees with free(). */
coll_status coll_call(coll_client *client, const char *method, const char *params, char **result);

/* ---- Memory. Operations take any pointer; these calls only save time. ---- */

/* Zeroed, page-aligned host memory that colld reads and writes without a copy. */
coll_status coll_alloc(coll_client *client, size_t size, void **memory);

/* COLL_INVALID, and nothing is freed, while an operation uses the memory. Accepts NULL. */
coll_status coll_free(coll_client *client, void *memory);

/* Does now what the first operation on this memory would do. group says which GPU worker takes it.
 * Nothing needs undoing: colld lets go of memory within a second of the application freeing it. */
coll_status coll_register(coll_group *group, const void *memory, size_t size);

/* For allocators, whose next allocation may need the GPU memory that they are about to free. Has
 * colld unmap every allocation that overlaps the range, for all clients of the process, and waits
 * until it has. False if an unfinished operation or a graph keeps one mapped. Memory that is used
 * again is mapped again. */
bool coll_unregister(const void *memory, size_t size);

/* ---- Groups ---- */

/* How GPU memory reaches colld. It is each rank's private choice; any mixture works. */
typedef enum coll_route {
    COLL_ROUTE_AUTO,    /* small payloads through a host slot, the rest without a copy */
    COLL_ROUTE_NO_COPY, /* no slot; memory that cannot be exported is still staged */
    COLL_ROUTE_STAGED   /* always through staging: colld never maps the application's memory */
} coll_route;

typedef enum coll_join_flag {
    /* If this join creates the group, it and the groups derived from it are destroyed when their
     * last member has gone. */
    COLL_TRANSIENT = 1 << 0,
    /* A failed operation keeps its stream waiting, even if colld has died, until this seat aborts,
     * recovers or leaves. */
    COLL_HOLD_STREAMS = 1 << 1,
    /* A send of up to 256 KiB finishes once colld has a copy; see coll_group_flush(). */
    COLL_BUFFER_SENDS = 1 << 2,
    /* An all-to-all with send == recv, and a send from memory that a receive of its bundle writes,
     * work from a staged copy of the input. This does not apply to coll_alloc memory. */
    COLL_COPY_OVERLAPS = 1 << 3,
    /* Without MPS, a large GPU collective first waits up to 10 ms for the seat's earlier
     * operations. That speeds up programs whose other streams wait for this one. */
    COLL_PACE = 1 << 4
} coll_join_flag;

#define COLL_NO_DEADLINE UINT64_MAX /* as a timeout_ms */

typedef struct coll_join_options {
    size_t size;         /* sizeof(coll_join_options); 0 or NULL below means the default */
    const char *gpu;     /* the rank's GPU, by UUID or by the name that colld gives it */
    const char *job;     /* ranks with different labels never pair */
    const char *worker;  /* a name for the member, unique in the group */
    uint64_t timeout_ms; /* the deadline of each operation; by default the daemon's */
    coll_route route;
    size_t staging_bytes; /* stage at most this much at a time */
    const char *share;    /* a Unix group whose members may use the group too, if this creates it */
    uint64_t flags;       /* of coll_join_flag */
} coll_join_options;

#define COLL_ANY_RANK (-1)
#define COLL_NO_COLOR (-1)

/* Takes a seat, creating the group if it is missing; never waits for other ranks. COLL_ANY_RANK
 * takes the first free seat, and size 0 accepts the size of a group that exists. options may be
 * NULL. COLL_EXISTS for a taken seat or another size. Ranks of one process that share a CUDA
 * context must all join before any of them submits. */
coll_status coll_group_join(coll_client *client, const char *name, int rank, int size,
                            const coll_join_options *options, coll_group **group);

/* Gives the seat up and frees the handle, whatever it returns. Unfinished operations fail, and
 * break the epoch. The group itself stays. Accepts NULL. */
coll_status coll_group_leave(coll_group *group);

/* Waits for every operation submitted so far, graph replays included. Returns the failure that
 * broke the seat's epoch, on every call until coll_group_recover(), or else the first failure since
 * the last wait of an operation on values that had no request. */
coll_status coll_group_wait(coll_group *group);

/* The failure that is known to have broken the seat's epoch, or COLL_OK. Neither waits nor calls
 * CUDA. Unless is_holding is NULL, it receives whether COLL_HOLD_STREAMS is keeping a stream. */
coll_status coll_group_check(coll_group *group, bool *is_holding);

/* Waits until the sends that colld has buffered for the seat have been received, or returns their
 * error; leaving or recovering before that breaks the epoch. COLL_PENDING if timeout_ms passes
 * first. */
coll_status coll_group_flush(coll_group *group, uint64_t timeout_ms);

/* Moves the seat to the next epoch and clears its failure, without waiting for other ranks.
 * Unfinished operations fail first. */
coll_status coll_group_recover(coll_group *group);

/* Breaks the seat's epoch: its operations fail with COLL_ABORTED on every rank. */
coll_status coll_group_abort(coll_group *group);

/* Creates an empty group, and returns once the communicator over gpus (which may be NULL) is warm.
 * COLL_EXISTS if the name is taken. */
coll_status coll_group_create(coll_client *client, const char *name, int size,
                              const char *const *gpus, size_t n_gpus);

/* Removes a group. Its operations fail with COLL_ABORTED; members still leave their handles. */
coll_status coll_group_destroy(coll_client *client, const char *name);

/* The three calls below seat the caller in a new group, with the options it has in the parent, and
 * set *child to NULL if it has no seat there. */

/* Rank ranks[i] of the parent becomes rank i. Does not wait for other ranks. */
coll_status coll_group_subgroup(coll_group *parent, const char *name, const int *ranks,
                                size_t n_ranks, coll_group **child);

/* A collective operation that waits: ranks of one colour form the group "name/colour", ordered by
 * key and then by rank. */
coll_status coll_group_split(coll_group *parent, const char *name, int color, int key,
                             coll_group **child);

/* A subgroup of the ranks that are seated when the first of them calls this, less those in exclude
 * (which may be NULL). Works in a broken epoch and does not wait for other ranks. */
coll_status coll_group_shrink(coll_group *parent, const char *name, const int *exclude,
                              size_t n_exclude, coll_group **child);

/* These answer from the handle and cannot fail. */
const char *coll_group_name(const coll_group *group);
int coll_group_rank(const coll_group *group);
int coll_group_size(const coll_group *group);
uint64_t coll_group_epoch(const coll_group *group);

/* The rank among the group's ranks on this node. In a cluster it is final once all have joined, so
 * this asks colld; if that fails, it gives the answer from the time of joining. */
int coll_group_local_rank(coll_group *group);

/* Operations that had succeeded on this seat, from joining to the latest recovery. */
uint64_t coll_group_completed(const coll_group *group);

/* For each rank its rank in the parent, or NULL without a parent. Lives as long as the handle. */
const int *coll_group_parent_ranks(const coll_group *group);

/* Sets the deadline of later operations; 0 restores the daemon's. */
void coll_group_set_timeout(coll_group *group, uint64_t timeout_ms);

/* COLL_NOT_FOUND if no member has that name, or that rank no name. The caller frees *worker. */
coll_status coll_group_rank_of(coll_group *group, const char *worker, int *rank);
coll_status coll_group_worker_of(coll_group *group, int rank, char **worker);

/* ---- Operations ----
 *
 * Each call submits and returns. With GPU memory the operation is ordered on stream and may be
 * captured in a graph. With host memory the input must be ready at the call and the output is
 * there after a wait. Counts are in elements and mean what they mean in NCCL, whose in-place forms
 * work; any other overlap is refused. Arguments that a rank's role does not need are ignored.
 *
 * A refused operation breaks the epoch. In an epoch known to be broken the call returns that
 * failure and submits nothing. If request is not NULL it receives a handle for the caller to free;
 * inside a bundle or a capture it must be NULL. */

coll_status coll_all_reduce(coll_group *group, const void *send, void *recv, size_t count,
                            coll_dtype dtype, coll_op op, coll_stream stream,
                            coll_request **request);
coll_status coll_reduce(coll_group *group, const void *send, void *recv, size_t count,
                        coll_dtype dtype, coll_op op, int root, coll_stream stream,
                        coll_request **request);
coll_status coll_reduce_scatter(coll_group *group, const void *send, void *recv, size_t count,
                                coll_dtype dtype, coll_op op, coll_stream stream,
                                coll_request **request);
coll_status coll_broadcast(coll_group *group, const void *send, void *recv, size_t count,
                           coll_dtype dtype, int root, coll_stream stream, coll_request **request);
coll_status coll_all_gather(coll_group *group, const void *send, void *recv, size_t count,
                            coll_dtype dtype, coll_stream stream, coll_request **request);
coll_status coll_gather(coll_group *group, const void *send, void *recv, size_t count,
                        coll_dtype dtype, int root, coll_stream stream, coll_request **request);
coll_status coll_scatter(coll_group *group, const void *send, void *recv, size_t count,
                         coll_dtype dtype, int root, coll_stream stream, coll_request **request);
coll_status coll_all_to_all(coll_group *group, const void *send, void *recv, size_t count,
                            coll_dtype dtype, coll_stream stream, coll_request **request);
coll_status coll_send(coll_group *group, const void *send, size_t count, coll_dtype dtype, int peer,
                      int tag, coll_stream stream, coll_request **request);
coll_status coll_recv(coll_group *group, void *recv, size_t count, coll_dtype dtype, int peer,
                      int tag, coll_stream stream, coll_request **request);

/* Finishes once every rank has reached it, and its earlier collectives have finished. */
coll_status coll_barrier(coll_group *group, coll_request **request);

/* Uneven forms. Shares lie back to back in rank order, and arrays have one entry per rank. The
 * gathers report every rank's count into counts, unless that is NULL; capacity is recv's length. */
coll_status coll_all_gather_v(coll_group *group, const void *send, size_t count, void *recv,
                              size_t capacity, size_t *counts, coll_dtype dtype, coll_stream stream,
                              coll_request **request);
coll_status coll_gather_v(coll_group *group, const void *send, size_t count, void *recv,
                          size_t capacity, size_t *counts, coll_dtype dtype, int root,
                          coll_stream stream, coll_request **request);
coll_status coll_scatter_v(coll_group *group, const void *send, const size_t *counts, void *recv,
                           size_t count, coll_dtype dtype, int root, coll_stream stream,
                           coll_request **request);
coll_status coll_reduce_scatter_v(coll_group *group, const void *send, void *recv,
                                  const size_t *counts, coll_dtype dtype, coll_op op,
                                  coll_stream stream, coll_request **request);
coll_status coll_all_to_all_v(coll_group *group, const void *send, const size_t *send_counts,
                              void *recv, const size_t *recv_counts, coll_dtype dtype,
                              coll_stream stream, coll_request **request);

/* An operator that sums after multiplying this rank's input by a scale, which may differ between
 * ranks. With integers the scale must be whole. The second form reads one element of the
 * operation's type, in GPU or host memory, when the operation runs. An operator may be freed as
 * soon as the call that uses it has returned. */
coll_status coll_op_scaled_sum(coll_client *client, double scale, coll_op *op);
coll_status coll_op_scaled_sum_at(coll_client *client, const void *scale, coll_op *op);
void coll_op_free(coll_client *client, coll_op op);

/* ---- Sparse rows ---- */

typedef struct coll_sparse {
    uint64_t height; /* row numbers lie below this */
    size_t width;
    size_t n_rows;
    int64_t *rows; /* repeats are allowed */
    void *values;  /* n_rows x width elements */
} coll_sparse;

/* On the call recv->n_rows is the capacity of recv's arrays; the operation reports its height,
 * width and number of rows into *recv. The gather keeps rank order and reports each rank's number
 * of rows into counts, unless that is NULL. The reduction gives ascending unique rows, summing
 * repeats by rank and then by position. */
coll_status coll_sparse_all_gather(coll_group *group, const coll_sparse *send, coll_sparse *recv,
                                   size_t *counts, coll_dtype dtype, coll_stream stream,
                                   coll_request **request);
coll_status coll_sparse_all_reduce(coll_group *group, const coll_sparse *send, coll_sparse *recv,
                                   coll_dtype dtype, coll_stream stream, coll_request **request);

/* ---- Published values ----
 *
 * These are operations of the caller's seat in which no other rank takes part, so their own
 * failures break no epoch. */

/* colld keeps a copy under this rank and name until it is replaced or dropped. Reports the new
 * version into *version, unless that is NULL. */
coll_status coll_publish(coll_group *group, const char *name, const void *send, size_t count,
                         coll_dtype dtype, uint64_t *version, coll_stream stream,
                         coll_request **request);
coll_status coll_publish_sparse(coll_group *group, const char *name, const coll_sparse *send,
                                coll_dtype dtype, uint64_t *version, coll_stream stream,
                                coll_request **request);

/* Removes a value of this rank at once. COLL_NOT_FOUND if there is none. */
coll_status coll_drop(coll_group *group, const char *name);

typedef struct coll_value {
    /* Asked for: */
    int rank;           /* the publisher, if worker is NULL */
    const char *worker; /* the worker name it was published under */
    const char *name;
    uint64_t min_version; /* wait for at least this version; 0 for any */
    /* Reported: */
    uint64_t version;
    coll_dtype dtype;
    size_t count;       /* elements */
    void *data;         /* where they are in recv */
    coll_sparse sparse; /* points into recv; all zero for a dense value */
} coll_value;

/* Copies the values into recv in the order asked, each aligned to its element size, waiting up to
 * the deadline for those not yet published. capacity is in bytes. */
coll_status coll_fetch(coll_group *group, coll_value *values, size_t n_values, void *recv,
                       size_t capacity, coll_stream stream, coll_request **request);

/* ---- Bundles ----
 *
 * The calling thread's operations between these calls are submitted by the outermost end and
 * progress together, as in an NCCL group call. They may span the client's groups. If one is
 * refused, none is submitted and the epochs of all break. */
coll_status coll_bundle_begin(coll_client *client);
coll_status coll_bundle_end(coll_client *client, coll_request **request);

/* ---- Requests ---- */

#define COLL_FOREVER (-1)

/* The operation's outcome, or COLL_PENDING if timeout_ms passes first; the operation then goes on.
 * After COLL_OK the output is in place for every stream. */
coll_status coll_request_wait(coll_request *request, int64_t timeout_ms);
coll_status coll_request_test(coll_request *request);

/* Whether every rank that the request needs has submitted its side. */
coll_status coll_request_arrived(coll_request *request, bool *arrived);

/* A descriptor that is readable once the request has finished. The request owns it. */
coll_status coll_request_fd(coll_request *request, int *fd);

/* Frees the handle; an unfinished operation goes on. Accepts NULL. */
void coll_request_free(coll_request *request);

#ifdef __cplusplus
}
#endif

#endif
