/* Random joins, departures, faults, operations and recoveries, compared with the model after every
 * step. Then the faults stop, and the ranks must find each other.
 *
 * COLLD_TEST_SEED=N runs that seed alone and prints its steps; COLLD_TEST_SEEDS=N runs more. */
#include <assert.h>
#include <string.h>

#include "tests/service/member.h"
#include "tests/service/model.h"

enum {
    N_SEEDS = 24,
    N_STEPS = 250,
    USUAL_JOB = 0
};

struct run {
    unsigned short random[3];
    bool verbose;
    struct model model;
    struct wire *observers[MAX_TEST_NODES];
    struct member *members[MODEL_MAX_RANKS];
    int64_t serials[MODEL_MAX_RANKS], n_members; /* to tell a seat's holders apart */
    bool failed[MODEL_MAX_RANKS];                /* the rank has seen its epoch fail */
    struct request awaited[MODEL_MAX_STEPS];     /* by operation; no wire once it is settled */
    bool gathered;
};

static int n_delivered;

static int pick(struct run *run, int bound) {
    return (int)(nrand48(run->random) % bound);
}

static void trace(const struct run *run, int rank, const char *what) {
    if (run->verbose)
        print_message("rank %d in epoch %d: %s\n", rank, run->model.seats[rank].epoch, what);
}

/* ---- Comparison ---- */

/* In decimal: the member, its epoch and the operation's number, so that a failure is legible. */
static int64_t payload_of(const struct run *run, int rank) {
    return (run->serials[rank] * 10000 + run->model.seats[rank].epoch) * 10000 +
           run->model.n_operations;
}

static int epoch_in(int64_t payload) {
    return (int)(payload / 10000 % 10000);
}

static void check_operation(struct run *run, const struct model_operation *expected,
                            struct request request) {
    json_t *reply = reply_to(request);
    bool succeeded = strcmp(expected->outcome, "ok") == 0;
    if (succeeded)
        assert_ok(reply);
    else
        assert_error(reply, "{'kind': '%s', 'epoch': %d, 'written': false}", expected->outcome,
                     expected->epoch);

    int n_words =
        expected->method == MODEL_GATHER ? run->model.size : expected->method == MODEL_RECV;
    for (int i = 0; i < n_words; i++) {
        assert_int_equal(request.output[i], succeeded ? expected->received[i] : POISON);
        assert_true(!succeeded || epoch_in(request.output[i]) == expected->epoch);
    }
    n_delivered += succeeded && n_words > 0;
    run->gathered |= succeeded && expected->method == MODEL_GATHER;
    run->failed[expected->rank] |=
        !succeeded && expected->epoch == run->model.seats[expected->rank].epoch;
}

static const char *expected_holder(const struct run *run, int rank, int node) {
    const struct model_seat *seat = &run->model.seats[rank];
    if (!seat->taken)
        return "false";
    if (node_of(run->members[rank]->wire) != node)
        return "true, 'completed': null";
    return text("true, 'completed': %d, 'pending': %d", seat->completed,
                model_unfinished(&run->model, rank));
}

/* It also lets every node catch up, since the model knows nothing of messages under way. */
static void check_seats(const struct run *run) {
    for (int node = 0; node < cluster.n_nodes; node++) {
        const char *seats = "";
        for (int rank = 0; rank < run->model.size; rank++)
            seats = text("%s%s{'rank': %d, 'epoch': %d, 'taken': %s}", seats, rank ? ", " : "",
                         rank, run->model.seats[rank].epoch, expected_holder(run, rank, node));
        assert_spreads(group_info(run->observers[node]), "{'result': {'seats': [%s]}}", seats);
    }
}

static void compare(struct run *run) {
    for (int i = 0; i < run->model.n_operations; i++) {
        struct request *request = &run->awaited[i];
        if (!request->wire || !run->model.operations[i].outcome)
            continue;
        if (request->wire->fd >= 0)
            check_operation(run, &run->model.operations[i], *request);
        request->wire = NULL;
    }
    check_seats(run);
}

/* ---- Steps. Each acts on both colld and the model, and returns once colld has read it. ---- */

static void take_seat(struct run *run, int rank, int job) {
    trace(run, rank, text("joins for job %d", job));
    run->members[rank] = join_with(run->model.size, rank, text(", 'job': 'job%d'", job));
    run->serials[rank] = ++run->n_members;
    run->failed[rank] = false;
    model_join(&run->model, rank, job);
    assert_int_equal(run->members[rank]->epoch, run->model.seats[rank].epoch);
}

static void submit(struct run *run, struct model_operation operation) {
    struct member *member = run->members[operation.rank];
    struct request request;
    operation.payload = payload_of(run, operation.rank);
    if (operation.method == MODEL_GATHER) {
        trace(run, operation.rank, operation.odd ? "gathers another type" : "gathers");
        struct region output = region_new(member, run->model.size, POISON);
        request = post(member->wire, "all_gather",
                       "{'group': 'g', 'send': %s, 'recv': %s, 'count': 1, 'dtype': '%s'}",
                       region_new(member, 1, operation.payload).json, output.json,
                       operation.odd ? "uint64" : "int64");
        request.output = output.words;
    } else if (operation.method == MODEL_SEND) {
        trace(run, operation.rank, text("sends to %d, tag %d", operation.peer, operation.tag));
        request = post_send(member, operation.peer, operation.tag, operation.payload);
    } else {
        trace(run, operation.rank, text("receives from %d, tag %d", operation.peer, operation.tag));
        request = post_recv(member, operation.peer, operation.tag);
    }
    assert_non_null(status_of(request));
    run->awaited[run->model.n_operations] = request;
    model_submit(&run->model, operation);
}

static void step_gather(struct run *run, int rank) {
    submit(run, (struct model_operation){MODEL_GATHER, rank});
}

static void step_mismatch(struct run *run, int rank) {
    submit(run, (struct model_operation){MODEL_GATHER, rank, .odd = true});
}

static void step_transfer(struct run *run, int rank) {
    int peer = (rank + 1 + pick(run, run->model.size - 1)) % run->model.size;
    int method = pick(run, 2) ? MODEL_SEND : MODEL_RECV, tag = pick(run, 2);
    submit(run, (struct model_operation){method, rank, peer, tag});
}

static void step_recover(struct run *run, int rank) {
    trace(run, rank, "recovers");
    model_recover(&run->model, rank);
    run->failed[rank] = false;
    assert_result(recover(run->members[rank]), "{'epoch': %d, 'completed': %d}",
                  run->model.seats[rank].epoch, run->model.seats[rank].completed);
}

/* Spreads the ranks over several epochs, which is where they could chase each other. */
static void step_run_ahead(struct run *run, int rank) {
    for (int n_recoveries = 1 + pick(run, 3); n_recoveries > 0; n_recoveries--)
        step_recover(run, rank);
}

static void step_die(struct run *run, int rank) {
    trace(run, rank, "dies");
    hang_up(run->members[rank]->wire);
    model_leave(&run->model, rank);
}

static void step_leave(struct run *run, int rank) {
    trace(run, rank, "leaves");
    leave(run->members[rank]);
    model_leave(&run->model, rank);
    compare(run);
    hang_up(run->members[rank]->wire);
}

static void step_end_job(struct run *run, int unused) {
    for (int rank = 0; rank < run->model.size; rank++) {
        if (run->model.seats[rank].taken) {
            step_die(run, rank);
            compare(run);
        }
    }
}

static void step_abort(struct run *run, int rank) {
    trace(run, rank, "aborts");
    assert_ok(call(run->members[rank]->wire, "group.abort", "{'group': 'g'}"));
    model_break(&run->model, run->model.seats[rank].epoch, "aborted");
}

static void step_abort_all(struct run *run, int rank) {
    trace(run, rank, "has an outsider abort");
    assert_ok(call(run->observers[rank % cluster.n_nodes], "group.abort", "{'group': 'g'}"));
    model_break_all(&run->model, "aborted");
}

static void step_be_refused(struct run *run, int rank) {
    trace(run, rank, "is refused");
    assert_matches(call(run->members[rank]->wire, "all_gather", "{'group': 'g'}"), "{'error': {}}");
    model_break(&run->model, run->model.seats[rank].epoch, "invalid");
}

/* What an application does: it recovers when it has seen a failure, and otherwise goes on. */
static void step_behave(struct run *run, int rank) {
    if (run->failed[rank])
        step_recover(run, rank);
    else
        step_gather(run, rank);
}

static const struct {
    int weight;
    void (*take)(struct run *run, int rank);
} steps[] = {
    {120, step_behave},  {50, step_transfer},  {8, step_run_ahead}, {3, step_mismatch},
    {4, step_leave},     {4, step_die},        {2, step_end_job},   {2, step_abort},
    {1, step_abort_all}, {2, step_be_refused},
};

static void take_random_step(struct run *run) {
    int rank = pick(run, run->model.size), total = 0;
    if (!run->model.seats[rank].taken) {
        take_seat(run, rank, pick(run, 12) == 0 ? USUAL_JOB + 1 : USUAL_JOB);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++)
        total += steps[i].weight;
    size_t chosen = 0;
    for (int ticket = pick(run, total); (ticket -= steps[chosen].weight) >= 0;)
        chosen++;
    steps[chosen].take(run, rank);
}

/* ---- Calm ---- */

static void seat_one_whole_job(struct run *run) {
    for (int rank = 0; rank < run->model.size; rank++) {
        if (run->model.seats[rank].taken && run->model.seats[rank].job != USUAL_JOB)
            step_leave(run, rank);
        if (!run->model.seats[rank].taken)
            take_seat(run, rank, USUAL_JOB);
        compare(run);
    }
}

static bool is_gathering(const struct model *model, int rank) {
    for (int i = 0; i < model->n_operations; i++) {
        const struct model_operation *operation = &model->operations[i];
        if (!operation->outcome && operation->rank == rank && operation->method == MODEL_GATHER)
            return true;
    }
    return false;
}

/* The latest epoch may be broken already, or hold a mismatch that has yet to be found. No rank may
 * ever go further than the one after it, and as each recovery advances, that bounds them too. */
static void assert_ranks_converge(struct run *run) {
    int last_epoch = model_latest_epoch(&run->model) + 1;
    for (run->gathered = false; !run->gathered;) {
        int able[MODEL_MAX_RANKS], n_able = 0;
        for (int rank = 0; rank < run->model.size; rank++)
            if (!is_gathering(&run->model, rank))
                able[n_able++] = rank;
        if (n_able == 0) {
            fail_msg("all ranks wait for each other");
            return;
        }
        step_behave(run, able[pick(run, n_able)]);
        compare(run);
        assert_in_range(model_latest_epoch(&run->model), 1, last_epoch);
    }
}

static void run_seed(long seed, bool verbose) {
    struct run *run = defer(free, calloc(1, sizeof *run));
    assert(run);
    memcpy(run->random, (unsigned short[]){0x330e, seed, seed >> 16}, sizeof run->random);
    run->verbose = verbose;
    run->model.size = 2 + (int)(seed % (MODEL_MAX_RANKS - 1));
    for (int node = 0; node < cluster.n_nodes; node++)
        run->observers[node] = connection_to(node);
    for (int step = 0; step < N_STEPS; step++) {
        take_random_step(run);
        compare(run);
    }
    seat_one_whole_job(run);
    assert_ranks_converge(run);

    step_end_job(run, 0);
    assert_ok(call(run->observers[0], "group.destroy", "{'group': 'g'}"));
    for (int node = 0; node < cluster.n_nodes; node++)
        hang_up(run->observers[node]);
}

static long current_seed;

static void colld_pairs_as_the_model_does_and_ranks_never_chase_each_other(void **state) {
    long only = number_from_environment("COLLD_TEST_SEED", 0);
    long last = only ? only : number_from_environment("COLLD_TEST_SEEDS", N_SEEDS);
    for (current_seed = only ? only : 1; current_seed <= last; current_seed++)
        run_seed(current_seed, only != 0);
    current_seed = 0;
    /* A walk that only ever failed would have shown nothing about pairing. */
    assert_true(only || n_delivered > 10 * last);
}

static int name_the_failed_seed(void **state) {
    if (current_seed != 0)
        print_error("To see the steps, run this again with COLLD_TEST_SEED=%ld\n", current_seed);
    return 0;
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(colld_pairs_as_the_model_does_and_ranks_never_chase_each_other),
    };
    return cmocka_run_group_tests_name("random", cases, NULL, name_the_failed_seed);
}
