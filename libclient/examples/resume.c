/* A restarted rank gets its state back from a published value.
 *
 *     example-resume GROUP RANK SIZE STEPS [CRASH_STEP]
 *
 * Every rank publishes its state before each step. After a crash the ranks can be one step apart,
 * so each keeps its last two states, and all go back to the latest step that everyone has. */
#include <signal.h>

#include "example.h"

#define LOOKUP_TIMEOUT_MS 100
#define MODULUS 1000003

struct state {
    int64_t step;
    int64_t models[2]; /* indexed by step % 2 */
};

static void restore(coll_group *group, struct state *state) {
    coll_value value = {.rank = coll_group_rank(group), .name = "state"};

    /* A fetch waits for a value that is missing, and at the first start none will come. */
    coll_group_set_timeout(group, LOOKUP_TIMEOUT_MS);
    coll_status status =
        finish(group, coll_fetch(group, &value, 1, state, sizeof(*state), NULL, NULL));
    coll_group_set_timeout(group, 0);
    if (status == COLL_TIMEOUT)
        return;
    require(status);
    printf("rank %d: got the state of step %lld back\n", value.rank, (long long)state->step);
}

static coll_status reduce(coll_group *group, int64_t own, coll_op op, int64_t *result) {
    return finish(group, coll_all_reduce(group, &own, result, 1, COLL_INT64, op, NULL, NULL));
}

static coll_status take_step(coll_group *group, struct state *state, int crash_step) {
    int64_t model = state->models[state->step % 2], sum;

    coll_status status = finish(
        group, coll_publish(group, "state", state, sizeof(*state), COLL_UINT8, NULL, NULL, NULL));
    if (status == COLL_OK)
        status = reduce(group, model, COLL_SUM, &sum);
    if (status != COLL_OK)
        return status;
    if (state->step == crash_step)
        raise(SIGKILL);

    state->step++;
    state->models[state->step % 2] = (model * 31 + sum + coll_group_rank(group)) % MODULUS;
    return COLL_OK;
}

static coll_status train(coll_group *group, struct state *state, int n_steps, int crash_step) {
    int64_t common_step;

    coll_status status = reduce(group, state->step, COLL_MIN, &common_step);
    if (status == COLL_OK)
        state->step = common_step;
    while (status == COLL_OK && state->step < n_steps)
        status = take_step(group, state, crash_step);
    return status;
}

int main(int argc, char **argv) {
    struct state state = {0};
    coll_client *client;
    coll_group *group;
    coll_status status;

    if (argc != 5 && argc != 6)
        errx(2, "usage: example-resume GROUP RANK SIZE STEPS [CRASH_STEP]");
    int rank = parse_number(argv[2]), size = parse_number(argv[3]);
    int n_steps = parse_number(argv[4]), crash_step = argc == 6 ? parse_number(argv[5]) : -1;

    require(coll_connect(NULL, &client));
    require(coll_group_join(client, argv[1], rank, size, NULL, &group));
    restore(group, &state);
    while ((status = train(group, &state, n_steps, crash_step)) == COLL_PEER_LOST) {
        printf("rank %d: %s\n", rank, coll_last_error());
        require(coll_group_recover(group));
    }
    require(status);
    printf("rank %d: the model is %lld\n", rank, (long long)state.models[state.step % 2]);
    coll_disconnect(client);
    return EXIT_SUCCESS;
}
