/* A client as in a container: in PID, IPC and mount namespaces of its own.
 *
 *     guest SOCKET host|gpu tiny|absent COUNT
 *
 * As rank 1 of the group "g" it sums the numbers from 0 to COUNT - 1 with rank 0's, which are the
 * same. The third argument is about its /dev/shm. */
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/cluster.h"
#include "tests/support/gpu.h"

void gpu_failed(const char *call, const char *error) {
    errx(EXIT_FAILURE, "%s: %s", call, error);
}

static void check(coll_status status) {
    if (status != COLL_OK)
        errx(EXIT_FAILURE, "%s", coll_last_error());
}

static void sum(const char *socket, const struct gpu *gpu, size_t count) {
    size_t size = count * sizeof(int32_t);
    int32_t *numbers = gpu ? gpu->allocate(MEMORY_PINNED, size) : malloc(size);
    void *operand = gpu ? gpu->allocate(MEMORY_DEVICE, size) : numbers;
    coll_stream stream = gpu ? gpu->streams[0] : NULL;
    coll_client *client;
    coll_group *group;

    for (size_t i = 0; i < count; i++)
        numbers[i] = (int32_t)i;
    check(coll_connect(socket, &client));
    check(coll_group_join(client, "g", 1, 2, NULL, &group));
    if (gpu)
        gpu->copy(stream, operand, numbers, size);
    check(coll_all_reduce(group, operand, operand, count, COLL_INT32, COLL_SUM, stream, NULL));
    check(coll_group_wait(group));
    if (gpu) {
        gpu->copy(stream, numbers, operand, size);
        gpu->synchronize(stream);
    }
    for (size_t i = 0; i < count; i++)
        if (numbers[i] != 2 * (int32_t)i)
            errx(EXIT_FAILURE, "element %zu is %d", i, numbers[i]);
    coll_disconnect(client);
    if (!gpu)
        free(numbers);
}

/* It ends by _exit(), since LeakSanitizer cannot inspect a process across PID namespaces. */
int main(int argc, char **argv) {
    int status;

    if (argc != 5)
        errx(2, "usage: guest SOCKET host|gpu tiny|absent COUNT");
    if (unshare(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("none", strcmp(argv[3], "absent") == 0 ? "/dev" : "/dev/shm", "tmpfs", 0,
              "size=4k") != 0)
        _exit(EXIT_SKIPPED);
    pid_t pid = fork();
    if (pid != 0)
        _exit(waitpid(pid, &status, 0) == pid && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    mount("proc", "/proc", "proc", 0, NULL); /* where that is refused, the outer one will do */
    sum(argv[1], strcmp(argv[2], "gpu") == 0 ? gpu_open() : NULL, strtoul(argv[4], NULL, 10));
    _exit(EXIT_SUCCESS);
}
