/* A GPU worker hangs, loses its colld, or finds the card full. */
#include <signal.h>
#include <string.h>

#include "tests/support/call.h"
#include "tests/support/usage.h"

#define GiB (1024 * MiB)

enum {
    PATIENCE_MS = 60000,
    MOST_GIB = 1024
};

/* The crew's watchdog has less patience than colld's, so this gives it signs of life. */
#define await(condition)                                                      \
    for (int64_t end_ = now_ms() + PATIENCE_MS; !(condition); sleep_ms(20)) { \
        note("waiting until " #condition);                                    \
        require(now_ms() < end_);                                             \
    }

static bool is_ready_after(const char *worker, int64_t n_restarts) {
    AUTO_JSON json_t *status = daemon_status(self.colld);
    const json_t *entry = json_at(status, worker);
    return integer_at(entry, "restarts") == n_restarts &&
           strcmp(string_at(entry, "state"), "ready") == 0;
}

static void a_hung_worker_is_replaced_while_another_carries_on(void) {
    bool is_hit = self.worker[0] == 'a';
    AUTO_SEAT struct seat *seat = seat_take(is_hit ? 0 : 2, self.index % 2, 2);
    AUTO_CALL struct call *call = call_new_warm(seat);
    pid_t worker = (pid_t)daemon_number(self.colld, "gpus.0.pid");
    require(worker > 1);
    meet();
    if (self.index == 0)
        require(kill(worker, SIGSTOP) == 0);
    meet();
    if (is_hit) {
        call_start(call);
        require_failure(seat_wait(seat), COLL_UNAVAILABLE, ANY_RANKS);
    } else {
        for (int i = 0; i < 20; i++)
            call_run(call);
        require(is_ready_after("gpus.0", 0));
    }
    await(is_ready_after("gpus.0", 1));
    if (is_hit)
        seat_recover(seat);
    call_run(call);
    require(is_ready_after("gpus.1", 0));
}

static void end_colld_with(int signal_number) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new_warm(seat);
    pid_t worker = (pid_t)daemon_number(self.colld, self.index == 0 ? "gpus.0.pid" : "gpus.1.pid");
    require(usage_descriptors(worker) > 0);
    if (self.index == 1)
        call_start(call);
    meet();
    if (self.index == 0)
        require(kill(self.colld->pid, signal_number) == 0);
    else
        require_failure(seat_wait(seat), COLL_UNAVAILABLE, ANY_RANKS);
    /* An orphan may stay a zombie, so its pid proves nothing. */
    await(usage_descriptors(worker) == 0);
}

static void a_killed_colld_leaves_no_worker_behind(void) {
    end_colld_with(SIGKILL);
}

static void a_terminated_colld_leaves_no_worker_behind(void) {
    end_colld_with(SIGTERM);
}

static struct outcome publish(struct seat *seat, const struct region *region) {
    seat_submitted(seat, coll_publish(seat->group, "v", region->base, region->size, COLL_UINT8,
                                      NULL, seat->stream, NULL));
    return seat_wait(seat);
}

static void on_a_full_gpu_a_publication_fails_alone(void) {
    static struct region *ballast[MOST_GIB];
    size_t n_ballast = 0;
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new_warm(seat);
    struct region *value = region_new(MEMORY_DEVICE, 2 * GiB);
    require_ok(coll_register(seat->group, value->base, value->size));
    while (gpu->free_bytes() > 3 * GiB / 2 && n_ballast < MOST_GIB) {
        note("filling the GPU");
        ballast[n_ballast++] = region_new(MEMORY_DEVICE, GiB);
    }

    struct outcome outcome = publish(seat, value);
    require_failure(outcome, COLL_LIMIT, ANY_RANKS);
    if (!strstr(outcome.message, "GPU memory"))
        complain("GPU memory is not named in: %s", outcome.message);
    call_run(call);

    while (n_ballast > 0) {
        note("emptying the GPU");
        region_free(ballast[--n_ballast]);
    }
    require_success(publish(seat, value));
    require(is_ready_after("gpus.0", 0));
    region_free(value);
}

int main(int argc, char **argv) {
    /* KILLS_DAEMON gives the first one workers that have never been restarted. */
    static const struct scenario scenarios[] = {
        SCENARIO(a_hung_worker_is_replaced_while_another_carries_on, "aabb", STYLE_NO_COPY,
                 ONE_NODE | KILLS_DAEMON),
        SCENARIO(a_killed_colld_leaves_no_worker_behind, "ab", STYLE_NO_COPY,
                 ONE_NODE | KILLS_DAEMON),
        SCENARIO(a_terminated_colld_leaves_no_worker_behind, "ab", STYLE_NO_COPY,
                 ONE_NODE | KILLS_DAEMON),
        SCENARIO(on_a_full_gpu_a_publication_fails_alone, "a", STYLE_NO_COPY, ONE_NODE),
        {0},
    };
    return run_suites(&(struct suite){"workers", scenarios}, 1, argc, argv);
}
