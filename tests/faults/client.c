/* A client of the chaos program.
 *
 * In each round it takes a turn in each of its groups, in the order of their numbers, so waiting
 * cannot deadlock. A turn's operations and inputs follow from its group and round. After a failure
 * the ranks may be a round apart, so the first to enter an epoch names the round that it starts
 * with. Only colld keeps the epochs apart: a wrong pairing shows as a wrong result. */
#include "tests/faults/stage.h"
#include "tests/support/call.h"

enum {
    MAX_CALLS = 4,
    MAX_REPEATS = 24,
    TURNS_PER_MISCHIEF = 15
};

struct post {
    int number; /* the group's */
    struct stage_group *group;
    struct seat *seat;
    struct checkpoint checkpoint;
};

struct turn {
    uint32_t round;
    enum mischief mischief; /* N_MISCHIEFS for none */
    int culprit;
    uint64_t random; /* for what all ranks must draw alike */
};

static struct stage *stage;
static struct stage_client *me;
static uint64_t own_random;

#define RAISE_TO(word, value)                                                         \
    for (__typeof__(value) seen_ = (word);                                            \
         seen_ < (value) && !atomic_compare_exchange_weak(&(word), &seen_, (value));) \
        ;

/* False if other ranks are in a later epoch already. */
static bool agree_on_checkpoint(struct post *post) {
    struct stage_group *group = post->group;
    uint32_t epoch = (uint32_t)coll_group_epoch(post->seat->group);
    me->epochs[post->number] = epoch;
    for (;;) {
        struct checkpoint known = post->checkpoint = group->checkpoint;
        if (known.epoch >= epoch)
            return known.epoch == epoch;
        struct checkpoint next = {epoch, MAX(group->latest_round + 1, known.first_round)};
        atomic_compare_exchange_strong(&group->checkpoint, &known, next);
    }
}

static void recover(struct post *post) {
    do
        seat_recover(post->seat);
    while (!agree_on_checkpoint(post));
}

static void take_seat(struct post *post, int rank) {
    await_free_seat(post->number, rank);
    post->seat = seat_take(post->number, rank, post->group->size);
    if (!agree_on_checkpoint(post))
        recover(post);
}

static void rejoin(struct post *post) {
    int rank = post->seat->rank;
    me->epochs[post->number] = 0;
    seat_leave(post->seat);
    take_seat(post, rank);
}

static struct turn draw_turn(const struct post *post, uint32_t round) {
    struct turn turn = {.round = round,
                        .random = derive_seed(derive_seed(stage->seed, post->number), round)};
    uint64_t lot = random_below(&turn.random, N_MISCHIEFS * TURNS_PER_MISCHIEF);
    turn.mischief = (enum mischief)MIN(lot, N_MISCHIEFS);
    turn.culprit = (int)random_below(&turn.random, post->group->size);
    return turn;
}

/* On a GPU every operation is slow, so large ones cost little more. */
static size_t draw_max_bytes(const struct seat *seat, uint64_t *random) {
    if (one_in(random, stage->on_gpu ? 4 : 500))
        return seat->max_bytes * 3;
    return one_in(random, stage->on_gpu ? 2 : 30) ? 16 * KiB : 256;
}

static void draw_memory(struct seat *seat) {
    seat->kinds = 1u << MEMORY_COLL_ALLOC | one_in(&own_random, 3) << MEMORY_MALLOC;
    if (stage->on_gpu)
        seat->kinds = 1u << MEMORY_DEVICE | (one_in(&own_random, 4) ? seat->kinds : 0);
    seat->own_regions = one_in(&own_random, 30);
}

static size_t draw_calls(struct seat *seat, struct turn *turn, size_t max_bytes,
                         struct call **calls) {
    bool mismatches = turn->mischief == MISCHIEF_MISMATCH;
    size_t n_calls = mismatches ? 1 : 1 + random_below(&turn->random, MAX_CALLS);
    for (size_t i = 0; i < n_calls; i++) {
        enum method method = (enum method)random_below(&turn->random, N_METHODS);
        /* The last needs every rank, so that none gets far ahead. */
        if (mismatches || (method == SEND_RECV && i == n_calls - 1))
            method = ALL_REDUCE;
        struct operation operation = operation_draw(method, seat->size, max_bytes,
                                                    self.across_places, random_next(&turn->random));
        operation.count += mismatches && seat->rank == turn->culprit;
        calls[i] = call_new(seat, operation);
    }
    return n_calls;
}

static bool is_explained(const struct post *post, uint32_t round, coll_status status) {
    static const coll_status causes[N_MISCHIEFS + 1] = {[MISCHIEF_MISMATCH] = COLL_MISMATCH,
                                                        [MISCHIEF_ABORT] = COLL_ABORTED,
                                                        [MISCHIEF_DEADLINE] = COLL_TIMEOUT};
    for (uint32_t near = round - 1; near != round + 2; near++)
        if (causes[draw_turn(post, near).mischief] == status)
            return true;
    return status == COLL_PEER_LOST;
}

/* The clock starts with the kill, unless this rank came later or was stopped. */
static void time_the_news(const struct post *post, int64_t started_us) {
    if (post->group->killed_epoch != post->checkpoint.epoch)
        return;
    int64_t now = now_us(),
            delay = now - MAX(MAX(started_us, me->resumed_us), post->group->killed_us);
    RAISE_TO(stage->worst_news_us, delay)
}

static bool run_calls(struct post *post, const struct turn *turn, struct call **calls,
                      size_t n_calls) {
    calls_start(calls, n_calls, one_in(&own_random, 3));
    int64_t started_us = now_us();
    struct outcome outcome = seat_wait(post->seat);
    if (outcome.status != COLL_OK) {
        time_the_news(post, started_us);
        stage->n_failures[outcome.status]++;
        if (!is_explained(post, turn->round, outcome.status))
            give_up("nothing explains %s: %s", coll_status_name(outcome.status), outcome.message);
        if (n_calls == 1 && !outcome.written)
            call_check_untouched(calls[0]);
        return false;
    }
    require(turn->mischief != MISCHIEF_MISMATCH && turn->mischief != MISCHIEF_ABORT);
    for (size_t i = 0; i < n_calls; i++)
        call_check(calls[i]);
    stage->n_results += (int64_t)n_calls;
    if (post->seat->rank == 0)
        stage->n_operations += (int64_t)n_calls;
    return true;
}

/* Repeats go through the ring. */
static bool work(struct post *post, struct turn *turn) {
    struct call *calls[MAX_CALLS];
    size_t max_bytes = draw_max_bytes(post->seat, &turn->random);
    uint64_t n_repeats = random_below(&turn->random, max_bytes > KiB ? 2 : MAX_REPEATS);
    draw_memory(post->seat);
    size_t n_calls = draw_calls(post->seat, turn, max_bytes, calls);
    bool succeeded;
    while ((succeeded = run_calls(post, turn, calls, n_calls)) && n_repeats-- > 0)
        for (size_t i = 0; i < n_calls; i++)
            call_renew(calls[i]);
    calls_free(calls, n_calls);
    return succeeded;
}

/* Leaves the seat in a new epoch unless it succeeds. */
static bool take_turn(struct post *post, uint32_t round) {
    struct turn turn = draw_turn(post, round);
    enum mischief own = turn.culprit == post->seat->rank ? turn.mischief : N_MISCHIEFS;
    RAISE_TO(post->group->latest_round, round)
    if (own != N_MISCHIEFS)
        stage->n_mischiefs[own]++;
    switch (own) {
    case MISCHIEF_REJOIN:
        rejoin(post);
        return false;
    case MISCHIEF_ABORT:
        require_ok(coll_group_abort(post->seat->group));
        break;
    case MISCHIEF_RECOVER:
        break;
    default:
        seat_set_timeout(post->seat, own == MISCHIEF_DEADLINE ? 1 : 0);
        if (work(post, &turn))
            return true;
    }
    recover(post);
    return false;
}

void client_run(struct stage *shared) {
    struct post posts[MAX_GROUPS];
    int n_posts = 0;
    stage = shared;
    me = &stage->clients[self.index];
    own_random = self.seed;

    me->connecting_us = now_us();
    rank_connect();
    for (int number = 0; number < stage->n_clients; number++)
        for (int rank = 0; rank < stage->groups[number].size; rank++)
            if (stage->groups[number].clients[rank] == self.index) {
                posts[n_posts] = (struct post){number, &stage->groups[number]};
                take_seat(&posts[n_posts++], rank);
            }
    for (;; me->round++)
        for (struct post *post = posts; post < posts + n_posts; post++)
            while (me->round >= post->checkpoint.first_round && !take_turn(post, me->round))
                ;
}
