#include "tests/nccl/ranks.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_PROCESSES = 4,
    TIME_LIMIT_S = 30,
    EXIT_CHECK_FAILED = 9
};

struct self self;

static pthread_barrier_t *barrier;

void rank_check(bool holds, const char *text, const char *file, int line) {
    if (holds)
        return;
    fprintf(stderr, "%s:%d: rank %d: %s\n  the last error: %s\n", file, line, self.rank, text,
            ncclGetLastError(NULL));
    _exit(EXIT_CHECK_FAILED);
}

static _Noreturn void become_rank(const struct program *program, int rank) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGSEGV, SIG_DFL); /* cmocka's handler would run the remaining cases */
    alarm(TIME_LIMIT_S);
    self.rank = rank;
    if (self.n_workers > 1)
        setenv("COLLD_GPU", rank % 2 ? "b" : "a", true);
    if (self.is_on_gpu) {
        OK(cudaSetDevice(0));
        OK(cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
    }
    program->run();
    exit(EXIT_SUCCESS);
}

static void open_barrier(int size) {
    pthread_barrierattr_t shared;
    barrier =
        mmap(NULL, sizeof(*barrier), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier, &shared, (unsigned)size);
}

bool ranks_run(const struct program *program) {
    pid_t pids[MAX_PROCESSES] = {0};
    bool passed = ncclGetUniqueId(&self.id) == ncclSuccess;

    self.size = program->size;
    open_barrier(program->size);
    fflush(NULL);
    for (int rank = 0; rank < program->size; rank++)
        if ((pids[rank] = fork()) == 0)
            become_rank(program, rank);
    for (int rank = 0; rank < program->size; rank++) {
        int status = -1;
        waitpid(pids[rank], &status, 0);
        if (status == W_EXITCODE(rank == 0 ? program->exit_status : 0, 0))
            continue;
        fprintf(stderr, "rank %d ended with the wait status %#x\n", rank, status);
        for (int other = rank + 1; passed && other < program->size; other++)
            if (pids[other] > 0)
                kill(pids[other], SIGKILL);
        passed = false;
    }
    munmap(barrier, sizeof(*barrier));
    return passed;
}

bool error_mentions(const char *part) {
    return strstr(ncclGetLastError(NULL), part);
}

void meet(void) {
    pthread_barrier_wait(barrier);
}

ncclComm_t join(void) {
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, self.size, self.id, self.rank));
    meet(); /* or a fault that one rank makes next could fail the call in another */
    return comm;
}

ncclResult_t await_change(ncclComm_t comm, ncclResult_t state) {
    for (ncclResult_t now;; sleep_ms(1)) {
        OK(ncclCommGetAsyncError(comm, &now));
        if (now != state)
            return now;
    }
}

static void copy(void *to, const void *from, size_t bytes) {
    if (!self.is_on_gpu) {
        memcpy(to, from, bytes);
        return;
    }
    OK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self.stream));
    OK(cudaStreamSynchronize(self.stream));
}

static void *allocate(size_t bytes) {
    static void *kept[256]; /* from the leak checker */
    static _Atomic size_t n;
    void *memory = NULL;
    if (self.is_on_gpu)
        OK(ncclMemAlloc(&memory, bytes));
    else
        memory = malloc(bytes);
    return kept[n++ % ARRAY_LENGTH(kept)] = memory;
}

void *copy_of(const void *data, size_t bytes) {
    void *memory = allocate(bytes);
    copy(memory, data, bytes);
    return memory;
}

void fill(int32_t *memory, size_t n, int32_t first) {
    AUTO_FREE int32_t *data = calloc(n, sizeof(*data));
    for (size_t i = 0; i < n; i++)
        data[i] = first + (int32_t)i;
    copy(memory, data, n * sizeof(*data));
}

int32_t *words(size_t n, int32_t first) {
    int32_t *memory = allocate(n * sizeof(*memory));
    fill(memory, n, first);
    return memory;
}

bool equals(const void *memory, const void *data, size_t bytes) {
    AUTO_FREE void *found = malloc(bytes);
    copy(found, memory, bytes);
    return memcmp(found, data, bytes) == 0;
}

bool holds(const int32_t *memory, size_t n, int32_t first, int32_t step) {
    AUTO_FREE int32_t *data = calloc(n, sizeof(*data));
    for (size_t i = 0; i < n; i++)
        data[i] = first + (int32_t)i * step;
    return equals(memory, data, n * sizeof(*data));
}
