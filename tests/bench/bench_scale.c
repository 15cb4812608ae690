/* What an operation and a group cost while a private colld holds 1,000 connections and 10,000
 * groups of two ranks, and while it holds a tenth of that. */
#include <collclient.h>
#include <err.h>
#include <stdio.h>
#include <sys/resource.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/daemon.h"
#include "tests/support/usage.h"

enum {
    MOST_CLIENTS = 1000,
    GROUPS_PER_CLIENT = 10,
    N_OPERATIONS = MOST_CLIENTS * GROUPS_PER_CLIENT,
    N_RUNS = 5
};

static struct client {
    coll_client *handle;
    int64_t *words; /* input and output */
} clients[MOST_CLIENTS];

static struct pair {
    const struct client *clients[2];
    coll_group *seats[2];
} pairs[MOST_CLIENTS * GROUPS_PER_CLIENT];

static void check(coll_status status) {
    if (status != COLL_OK)
        errx(EXIT_FAILURE, "%s", coll_last_error());
}

static void connect_clients(const struct daemon *colld, int n_clients) {
    for (struct client *client = clients; client < clients + n_clients; client++) {
        check(coll_connect(colld->socket, &client->handle));
        check(coll_alloc(client->handle, 2 * sizeof(int64_t), (void **)&client->words));
    }
}

static void join_groups(int n_clients, int n_groups) {
    for (int i = 0; i < n_groups; i++)
        for (int rank = 0; rank < 2; rank++) {
            char name[32];
            snprintf(name, sizeof name, "group-%d", i);
            const struct client *client = pairs[i].clients[rank] = &clients[(i + rank) % n_clients];
            check(coll_group_join(client->handle, name, rank, 2, NULL, &pairs[i].seats[rank]));
        }
}

static void sum(const struct pair *pair) {
    for (int rank = 0; rank < 2; rank++) {
        int64_t *words = pair->clients[rank]->words;
        check(coll_all_reduce(pair->seats[rank], words, words + 1, 1, COLL_INT64, COLL_SUM, NULL,
                              NULL));
    }
    for (int rank = 0; rank < 2; rank++)
        check(coll_group_wait(pair->seats[rank]));
}

/* The best of a few runs through the first groups in turn. */
static double microseconds_per_sum(int n_groups) {
    int64_t best = INT64_MAX;
    for (int run = 0; run < N_RUNS; run++) {
        int64_t start = now_us();
        for (int i = 0; i < N_OPERATIONS; i++)
            sum(&pairs[i % n_groups]);
        int64_t duration = now_us() - start;
        best = MIN(best, duration);
    }
    return (double)best / N_OPERATIONS;
}

static void measure(int n_clients) {
    const int n_groups = n_clients * GROUPS_PER_CLIENT;
    struct daemon *colld = daemon_start(HOST_ONLY_CONFIG);
    if (!colld)
        exit(EXIT_FAILURE);
    int64_t bare = usage_bytes(colld->pid, "VmRSS");
    connect_clients(colld, n_clients);
    int64_t connected = usage_bytes(colld->pid, "VmRSS"), start = now_us();
    join_groups(n_clients, n_groups);
    double per_join = (double)(now_us() - start) / (2 * n_groups);
    int64_t joined = usage_bytes(colld->pid, "VmRSS");

    double in_turn = microseconds_per_sum(n_groups), in_one = microseconds_per_sum(1);
    for (int i = 1; i < n_groups; i++)
        check(coll_barrier(pairs[i].seats[0], NULL));
    double beside_waiters = microseconds_per_sum(1);
    printf("%11d %7d %13.1f %8.2f %8.1f %10.1f %10.1f %14.1f\n", n_clients, n_groups,
           (double)(connected - bare) / KiB / n_clients,
           (double)(joined - connected) / KiB / n_groups, per_join, in_one, in_turn,
           beside_waiters);

    if (!daemon_stop(colld))
        exit(EXIT_FAILURE);
    for (int i = 0; i < n_clients; i++)
        coll_disconnect(clients[i].handle);
}

int main(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    printf("%19s %22s %8s %36s\n", "", "colld's KiB for each", "us for",
           "us for an all-reduce of 8 bytes");
    printf("%11s %7s %13s %8s %8s %10s %10s %14s\n", "connections", "groups", "connection", "group",
           "a join", "one group", "all groups", "others waiting");
    measure(MOST_CLIENTS / 10);
    measure(MOST_CLIENTS);
    return EXIT_SUCCESS;
}
