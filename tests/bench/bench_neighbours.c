/* A small all-reduce's latency while another client of a private colld misbehaves. Run as root, the
 * neighbour is another user. */
#include <collclient.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/daemon.h"
#include "tests/support/wire.h"

enum {
    NOBODY = 65534,
    LEAD_MS = 500,
    DURATION_MS = 2000,
    MOST_SAMPLES = 1 << 21,
    LARGE_BYTES = 256 * MiB,
    N_QUEUED = 32,
    LINES_AT_ONCE = 1000
};

struct pair {
    coll_client *client;
    coll_group *seats[2];
    char *memory;
    size_t size;
};

static const struct daemon *colld;

static void check(coll_status status) {
    if (status != COLL_OK)
        errx(EXIT_FAILURE, "%s", coll_last_error());
}

static struct pair pair_join(const char *group, size_t size) {
    struct pair pair = {.size = size};
    check(coll_connect(colld->socket, &pair.client));
    check(coll_alloc(pair.client, 2 * size, (void **)&pair.memory));
    for (int rank = 0; rank < 2; rank++)
        check(coll_group_join(pair.client, group, rank, 2, NULL, &pair.seats[rank]));
    return pair;
}

static void pair_sum(const struct pair *pair, int n_times) {
    for (int i = 0; i < 2 * n_times; i++) {
        char *data = pair->memory + i % 2 * pair->size;
        check(coll_all_reduce(pair->seats[i % 2], data, data, pair->size / sizeof(float),
                              COLL_FLOAT32, COLL_SUM, NULL, NULL));
    }
    for (int rank = 0; rank < 2; rank++)
        check(coll_group_wait(pair->seats[rank]));
}

static void idle(void) {
    pause();
}

static void send_requests(bool reads) {
    static const char line[] = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"status\"}\n";
    static char bytes[LINES_AT_ONCE * (sizeof line - 1)];
    struct wire *wire = wire_connect(colld->socket);
    if (!wire)
        err(EXIT_FAILURE, "%s", colld->socket);
    if (reads && fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (read(wire->fd, bytes, sizeof bytes) > 0)
            ;
        return;
    }
    for (size_t at = 0; at < sizeof bytes; at += sizeof line - 1)
        memcpy(bytes + at, line, sizeof line - 1);
    while (wire_send_bytes(wire, bytes, sizeof bytes, NULL, 0))
        ;
}

static void flood(void) {
    send_requests(true);
}

static void never_read(void) {
    send_requests(false);
}

static void queue_gigabytes(void) {
    for (struct pair pair = pair_join("large", LARGE_BYTES);;)
        pair_sum(&pair, N_QUEUED);
}

static pid_t start_neighbour(void (*behave)(void)) {
    pid_t pid = fork();
    if (pid < 0)
        err(EXIT_FAILURE, "fork");
    if (pid > 0)
        return pid;
    if (geteuid() == 0 && setuid(NOBODY) != 0)
        err(EXIT_FAILURE, "setuid");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    behave();
    _exit(EXIT_FAILURE);
}

static int compare(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static void measure(const struct pair *pair, const char *name, void (*behave)(void)) {
    static int samples[MOST_SAMPLES];
    size_t n = 0;
    int status;
    pid_t neighbour = start_neighbour(behave);
    sleep_ms(LEAD_MS);
    for (int64_t end = now_ms() + DURATION_MS; n < MOST_SAMPLES && now_ms() < end;) {
        int64_t start = now_us();
        pair_sum(pair, 1);
        samples[n++] = (int)(now_us() - start);
    }
    kill(neighbour, SIGKILL);
    if (waitpid(neighbour, &status, 0) < 0 || status != SIGKILL)
        errx(EXIT_FAILURE, "the neighbour that %s has ended early", name);
    qsort(samples, n, sizeof *samples, compare);
    printf("%-20s %10zu %10d %10d %10d\n", name, n, samples[n / 2], samples[n * 99 / 100],
           samples[n - 1]);
}

int main(void) {
    struct daemon *own = daemon_start("{\"gpus\": []}");
    if (!(colld = own))
        return EXIT_FAILURE;
    if (geteuid() == 0 && (chmod(own->directory, 0711) != 0 || chown(own->socket, NOBODY, -1) != 0))
        err(EXIT_FAILURE, "%s", own->socket);
    setvbuf(stdout, NULL, _IONBF, 0);

    struct pair pair = pair_join("small", 8);
    printf("%-20s %10s %10s %10s %10s\n", "The neighbour", "samples", "median us", "99% us",
           "worst us");
    measure(&pair, "is idle", idle);
    measure(&pair, "floods the socket", flood);
    measure(&pair, "never reads", never_read);
    measure(&pair, "has 8 GiB queued", queue_gigabytes);
    coll_disconnect(pair.client);
    return daemon_stop(own) ? EXIT_SUCCESS : EXIT_FAILURE;
}
