/* One process may hold several ranks, from one thread or many. */
#include <pthread.h>
#include <string.h>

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

static void a_rank_that_joins_behind_a_waiting_stream_is_refused(void) {
    enum {
        N_BYTES = 64
    };
    AUTO_SEAT struct seat *early = seat_take(0, 0, 2);
    AUTO_CALL struct call *call =
        call_new(early, plain_for(early, ALL_REDUCE, N_BYTES / sizeof(float)));
    void *memory = gpu->allocate(MEMORY_DEVICE, N_BYTES);
    call_start(call);

    AUTO_SEAT struct seat *late = seat_take(0, 1, 2);
    require_status(coll_all_reduce(late->group, memory, memory, N_BYTES / sizeof(float),
                                   COLL_FLOAT32, COLL_SUM, gpu->streams[1], NULL),
                   COLL_INVALID);
    require(strstr(coll_last_error(), "must join before any submits"));
    call_finish_failed(call, COLL_INVALID, RANK(1));
    gpu->free(MEMORY_DEVICE, memory, N_BYTES);
}

static coll_group *join_with(coll_client *client, const char *name, int rank, int size,
                             coll_join_options options) {
    coll_group *group;
    options.size = sizeof options;
    require_ok(coll_group_join(client, name, rank, size, &options, &group));
    return group;
}

/* The first group's output is copied out behind the wait for the second's absent rank. */
static void disconnecting_frees_a_stream_that_two_groups_share(void) {
    enum {
        N_BYTES = 256
    };
    uint8_t *memory = gpu->allocate(MEMORY_DEVICE, 2 * N_BYTES);
    coll_client *client;
    require_ok(coll_connect(self.colld->socket, &client));
    coll_group *groups[2];
    groups[0] = join_with(client, "group-0", 0, 1, (coll_join_options){0});
    groups[1] = join_with(client, "group-1", 0, 2, (coll_join_options){0});

    require_ok(coll_bundle_begin(client));
    for (size_t i = 0; i < 2; i++)
        require_ok(coll_all_reduce(groups[i], memory + i * N_BYTES, memory + i * N_BYTES, N_BYTES,
                                   COLL_UINT8, COLL_SUM, gpu->streams[0], NULL));
    require_ok(coll_bundle_end(client, NULL));
    sleep_ms(200);
    STEP("disconnecting");
    coll_disconnect(client);
    gpu->synchronize(gpu->streams[0]);
    gpu->free(MEMORY_DEVICE, memory, 2 * N_BYTES);
}

/* The receiver's worker comes first in the bundle, and needs every round of the sender's. */
static void a_bundle_over_two_workers_may_stage_in_rounds(void) {
    enum {
        N_BYTES = 16 * KiB
    };
    if (self.index != 0)
        return;
    coll_stream stream = gpu->streams[0];
    uint8_t *input = gpu->allocate(MEMORY_PINNED, N_BYTES),
            *output = gpu->allocate(MEMORY_PINNED, N_BYTES);
    coll_group *receiver = join_with(self.client, "group-0", 0, 2, (coll_join_options){.gpu = "a"});
    coll_group *sender = join_with(self.client, "group-0", 1, 2,
                                   (coll_join_options){.gpu = "b", .staging_bytes = N_BYTES / 4});
    for (size_t i = 0; i < N_BYTES; i++)
        input[i] = (uint8_t)(i % 251);

    require_ok(coll_bundle_begin(self.client));
    require_ok(coll_recv(receiver, output, N_BYTES, COLL_UINT8, 1, 0, stream, NULL));
    require_ok(coll_send(sender, input, N_BYTES, COLL_UINT8, 0, 0, stream, NULL));
    require_ok(coll_bundle_end(self.client, NULL));
    gpu->synchronize(stream);
    require_ok(coll_group_wait(receiver));
    require_ok(coll_group_wait(sender));
    require(memcmp(input, output, N_BYTES) == 0);
    coll_group_leave(sender);
    coll_group_leave(receiver);
    gpu->free(MEMORY_PINNED, input, N_BYTES);
    gpu->free(MEMORY_PINNED, output, N_BYTES);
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
    SCENARIO(a_rank_that_joins_behind_a_waiting_stream_is_refused, "a", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(disconnecting_frees_a_stream_that_two_groups_share, "a", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(a_bundle_over_two_workers_may_stage_in_rounds, "ab", STYLE_PLAIN, GPU_ONLY | ONE_NODE),
    {0},
};
