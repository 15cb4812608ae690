#include "daemon/service/loop.h"

#include <poll.h>

#include "daemon/run/scheduler.h"
#include "daemon/service/ring.h"
#include "ipc/spin.h"

/* Longer than a round of context switches among a few clients of one GPU. */
#define SPIN_NS (2 * MILLISECOND)

/* Looking at the sockets takes system calls, which would delay every word that changes meanwhile.
 */
#define QUIET_SOCKET_PERIOD_NS (50 * MICROSECOND)
#define BUSY_SOCKET_NS (200 * MICROSECOND)

#define MOST_EVENTS_AT_ONCE 64
#define EVENTS_TURN_NS (100 * MICROSECOND)

static bool was_routine;
static uint64_t input_due_ns;

void loop_expect_input(void) {
    input_due_ns = now_ns() + BUSY_SOCKET_NS;
}

void loop_stay_idle(void) {
    was_routine = true;
}

static bool poll_memory(void) {
    bool progress = rings_poll();
    progress |= members_poll();
    progress |= scheduler_poll();
    progress |= connections_attend();
    return cluster_poll() || progress;
}

static bool dispatch_events(sd_event *event) {
    int n = 0;
    for (uint64_t start = now_ns(); n < MOST_EVENTS_AT_ONCE && now_ns() - start < EVENTS_TURN_NS &&
                                    sd_event_run(event, 0) > 0;)
        n++;
    return n > 0;
}

/* sd_event_run would round the timeout up to a millisecond. */
static bool sleep_on_events(sd_event *event, uint64_t timeout_ns) {
    int pending = sd_event_prepare(event);
    if (pending == 0) {
        struct timespec timeout = timespec_from_ns(timeout_ns);
        ppoll(&(struct pollfd){sd_event_get_fd(event), POLLIN}, 1, &timeout, NULL);
        pending = sd_event_wait(event, 0);
    }
    was_routine = false;
    return pending > 0 && sd_event_dispatch(event) > 0 && !was_routine;
}

void loop_run(sd_event *event, bool (*until)(void), uint64_t deadline_ns) {
    uint64_t active_ns = now_ns(), looked_ns = 0;

    while (!until()) {
        bool progress = poll_memory();
        uint64_t now = now_ns(), idle_ns = now - active_ns;
        if (now >= deadline_ns)
            return;

        if (!progress && idle_ns > SPIN_NS && rings_sleep()) {
            bool polls = members_are_waiting() || scheduler_is_busy() || rings_have_replays() ||
                         cluster_has_unsent() || connections_need_attention();
            uint64_t timeout_ns = polls ? poll_interval_ns(idle_ns) : UINT64_MAX;
            if (!polls)
                spares_clear(&spares);
            if (sleep_on_events(event, MIN(timeout_ns, deadline_ns - now))) {
                active_ns = now_ns();
                loop_expect_input();
            }
            continue;
        }
        if (now < input_due_ns || now - looked_ns > QUIET_SOCKET_PERIOD_NS) {
            looked_ns = now;
            reserve_refill();
            if (dispatch_events(event)) {
                loop_expect_input();
                progress = true;
            }
        }
        if (progress)
            active_ns = now;
        else
            spin_relax(idle_ns);
    }
}
