/* One process may hold several ranks, from one thread or many. */
#include <pthread.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

enum {
    N_SEATS = 3 /* in each process */
};

struct team {
    struct seat *seats[N_SEATS];
    struct call *calls[N_SEATS];
};

static struct team team_join(int group_number, bool share_stream) {
    struct team team = {0};
    for (int i = 0; i < N_SEATS; i++) {
        int rank = i * self.n_processes + self.index;
        team.seats[i] = seat_take(group_number, rank, N_SEATS * self.n_processes);
        if (gpu && !share_stream)
            team.seats[i]->stream = gpu->streams[i];
    }
    return team;
}

static void team_leave(struct team *team) {
    for (int i = 0; i < N_SEATS; i++)
        seat_leave(team->seats[i]);
}

static void team_draw(struct team *team, enum method method) {
    for (int i = 0; i < N_SEATS; i++)
        team->calls[i] = call_new(team->seats[i], draw_for(team->seats[i], method, method));
}

static void team_run(struct team *team, bool bundled) {
    for (int i = 0; i < N_SEATS; i++) {
        seat_dawdle(team->seats[i]);
        call_produce(team->calls[i]);
    }
    if (bundled)
        seat_begin_bundle(team->seats[0]);
    for (int i = 0; i < N_SEATS; i++)
        call_submit(team->calls[i]);
    if (bundled)
        seat_end_bundle(team->seats[0]);
    for (int i = 0; i < N_SEATS; i++) {
        seat_order_stream(team->seats[i]);
        call_observe(team->calls[i]);
    }
    for (int i = 0; i < N_SEATS; i++)
        call_finish(team->calls[i]);
}

static void run_from_one_thread(bool bundled) {
    for (int round = 0; round < 3; round++) {
        struct team team = team_join(round, round == 2);
        for (enum method method = 0; method < N_METHODS; method++) {
            team_draw(&team, method);
            team_run(&team, bundled);
            calls_free(team.calls, N_SEATS);
        }
        team_leave(&team);
    }
}

static void one_thread_drives_several_ranks_in_a_bundle(void) {
    run_from_one_thread(true);
}

static void host_memory_needs_no_bundle(void) {
    run_from_one_thread(false);
}

/* The first rank's wait could block the hardware queue that the second needs. */
static void gpu_memory_without_a_bundle_is_refused(void) {
    struct team team = team_join(0, false);
    struct seat *seat = team.seats[0];
    struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 100));
    call_start(call);
    call_finish_failed(call, COLL_INVALID, ANY_RANKS);
    call_free(call);
    team_leave(&team);
}

static void *run_call(void *call) {
    call_start(call);
    call_finish(call);
    return NULL;
}

static void each_rank_may_have_its_own_thread(void) {
    for (int round = 0; round < 2; round++) {
        struct team team = team_join(round, false);
        for (enum method method = 0; method < N_METHODS; method++) {
            /* Allocating could wait for another thread's stream, so it comes first. */
            team_draw(&team, method);
            pthread_t threads[N_SEATS];
            for (int i = 0; i < N_SEATS; i++)
                require(pthread_create(&threads[i], NULL, run_call, team.calls[i]) == 0);
            for (int i = 0; i < N_SEATS; i++)
                pthread_join(threads[i], NULL);
            calls_free(team.calls, N_SEATS);
        }
        team_leave(&team);
    }
}

const struct scenario one_process_scenarios[] = {
    SCENARIO(one_thread_drives_several_ranks_in_a_bundle, "a", STYLE_PLAIN),
    SCENARIO(one_thread_drives_several_ranks_in_a_bundle, "aa", STYLE_MIXED),
    SCENARIO(host_memory_needs_no_bundle, "a", STYLE_MIXED, HOST_ONLY),
    SCENARIO(gpu_memory_without_a_bundle_is_refused, "a", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(each_rank_may_have_its_own_thread, "a", STYLE_PLAIN),
    SCENARIO(each_rank_may_have_its_own_thread, "aa", STYLE_MIXED),
    SCENARIO(one_thread_drives_several_ranks_in_a_bundle, "a", STYLE_PLAIN, ONE_HARDWARE_QUEUE),
    SCENARIO(one_thread_drives_several_ranks_in_a_bundle, "a", STYLE_MIXED, ONE_HARDWARE_QUEUE),
    SCENARIO(each_rank_may_have_its_own_thread, "a", STYLE_PLAIN, ONE_HARDWARE_QUEUE),
    SCENARIO(each_rank_may_have_its_own_thread, "a", STYLE_MIXED, ONE_HARDWARE_QUEUE),
    {0},
};
