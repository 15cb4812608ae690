/* One of two ranks that run a fragment of docs/c-interface.md, from the file that FRAGMENT names.
 */
#include <collclient.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH 16

/* What the fragments speak of. Each uses only some, so none is static. */
coll_client *client;
coll_group *group;
coll_stream stream;
int rank, size = 2;
size_t count = LENGTH, capacity = LENGTH / 4, buffer_bytes = sizeof(float[LENGTH]);
float in[LENGTH], out[LENGTH], buffer[LENGTH], values[LENGTH], sum_values[LENGTH];
int64_t rows[] = {3, 7}, sum_rows[LENGTH];
uint64_t seen;

static void require(coll_status status) {
    if (status != COLL_OK) {
        fprintf(stderr, "rank %d: %s\n", rank, coll_last_error());
        exit(EXIT_FAILURE);
    }
}

static coll_status run_steps(coll_group *ranks) {
    require(coll_all_reduce(ranks, out, in, count, COLL_FLOAT32, COLL_SUM, stream, NULL));
    return coll_group_wait(ranks);
}

static coll_status run_fragment(void) {
    coll_status status = COLL_OK;
#ifdef FRAGMENT
#include FRAGMENT
#endif
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return EXIT_FAILURE;
    rank = argv[1][0] - '0';
    coll_join_options options = {
        .size = sizeof(options), .worker = rank ? "server" : "trainer", .timeout_ms = 30000};

    require(coll_connect(NULL, &client));
    require(coll_group_join(client, argv[2], rank, size, &options, &group));
    require(coll_publish(group, "weights", out, count, COLL_FLOAT32, NULL, stream, NULL));
    require(run_steps(group));
    require(run_fragment());
    require(run_steps(group));
    coll_disconnect(client);
}
