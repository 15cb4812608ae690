/* A trainer hands weights to inference servers through a published value.
 *
 *     example-weights trainer STEPS     publishes after each step, and exits
 *     example-weights server VERSION    follows the weights until it has that version
 *
 * Neither waits for the other. A slow server skips versions but never sees a mixture of two, and
 * one that starts after the trainer has gone still gets the last. */
#include <string.h>
#include <unistd.h>

#include "example.h"

#define N_SEATS 8
#define N_WEIGHTS (1 << 20)
#define STEP_US 10000

static float weight_after(uint64_t step, int index) {
    return (float)((step * 31 + index) % 1000);
}

static void train(coll_group *group, float *weights, uint64_t n_steps) {
    uint64_t version = 0;

    while (version < n_steps) {
        usleep(STEP_US);
        for (int i = 0; i < N_WEIGHTS; i++)
            weights[i] = weight_after(version + 1, i);
        require(finish(group, coll_publish(group, "weights", weights, N_WEIGHTS, COLL_FLOAT32,
                                           &version, NULL, NULL)));
        printf("trainer: published version %llu\n", (unsigned long long)version);
    }
}

static void serve(coll_group *group, float *weights, uint64_t last_version) {
    coll_value value = {.worker = "trainer", .name = "weights"};

    while (value.version < last_version) {
        value.min_version = value.version + 1;
        require(finish(group, coll_fetch(group, &value, 1, weights, N_WEIGHTS * sizeof(*weights),
                                         NULL, NULL)));
        for (int i = 0; i < N_WEIGHTS; i++)
            if (weights[i] != weight_after(value.version, i))
                errx(EXIT_FAILURE, "weight %d belongs to another version", i);
        printf("server: serving version %llu\n", (unsigned long long)value.version);
    }
}

int main(int argc, char **argv) {
    coll_client *client;
    coll_group *group;
    void *weights;

    if (argc != 3 || (strcmp(argv[1], "trainer") != 0 && strcmp(argv[1], "server") != 0))
        errx(2, "usage: example-weights trainer STEPS | server VERSION");
    bool is_trainer = strcmp(argv[1], "trainer") == 0;
    int last = parse_number(argv[2]);

    /* Servers ask for the trainer by its worker name, so anyone may take any seat. */
    coll_join_options options = {.size = sizeof(options), .worker = is_trainer ? "trainer" : NULL};
    require(coll_connect(NULL, &client));
    require(coll_group_join(client, "serving", COLL_ANY_RANK, N_SEATS, &options, &group));
    require(coll_alloc(client, N_WEIGHTS * sizeof(float), &weights));
    (is_trainer ? train : serve)(group, weights, last);
    coll_disconnect(client);
    return EXIT_SUCCESS;
}
