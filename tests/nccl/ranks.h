/* NCCL programs as test cases. Each rank is a process, which runs the same code on host or GPU
 * memory and ends with a message when a check fails. */
#pragma once

#include <nccl.h>
#include <stdbool.h>
#include <stdint.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/daemon.h"

enum {
    SMALL = 64,       /* elements that go through a slot */
    LARGE = 400000,   /* and that do not, nor fit host staging in one round */
    SILENCE_MS = 100, /* for what must not happen */
};

struct program {
    const char *name;
    void (*run)(void);
    int size;
    bool needs_gpu;
    int exit_status; /* of rank 0 */
};

#define PROGRAM(function, ...) \
    { #function, function, __VA_ARGS__ }

/* Each ends with an empty entry. */
extern const struct program communicator_programs[], failure_programs[], operation_programs[],
    stream_programs[];

extern struct self {
    int rank, size;
    ncclUniqueId id;
    bool is_on_gpu;
    int n_workers;
    cudaStream_t stream;
    struct daemon *colld;
} self;

/* False if a rank failed, or they took too long. */
bool ranks_run(const struct program *program);

#define CHECK(condition) rank_check((condition), #condition, __FILE__, __LINE__)
#define EXPECT(call, result) CHECK((call) == (result))
#define OK(call) CHECK((int)(call) == 0)
void rank_check(bool holds, const char *text, const char *file, int line);

/* Whether ncclGetLastError has this in it. */
bool error_mentions(const char *part);

/* Waits for the other ranks, without colld. */
void meet(void);

ncclComm_t join(void);

/* The last two arguments of an operation. */
#define ON(comm) comm, self.stream

/* Polls until the communicator is no longer in that state. */
ncclResult_t await_change(ncclComm_t comm, ncclResult_t state);

/* Element i is first + i. They last as long as the rank. */
int32_t *words(size_t n, int32_t first);
void fill(int32_t *memory, size_t n, int32_t first);
void *copy_of(const void *data, size_t bytes);

/* These wait for the rank's stream. Element i must be first + i * step. */
bool holds(const int32_t *memory, size_t n, int32_t first, int32_t step);
bool equals(const void *memory, const void *data, size_t bytes);
