#include "daemon/link/lanes.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/link/link.h"
#include "daemon/link/route.h"
#include "ipc/ring.h"
#include "ipc/spin.h"

/* Every MPI has this many tags. Two nodes are never that many batches apart. */
#define N_TAGS 32768

/* Counted, not timed, so that a machine that was paused as a whole loses nothing. */
#define MOST_MISSED_PULSES 12

static uint32_t n_taken;

static struct lane *own_lane(void) {
    return &this_link.lanes->lanes[this_link.lane];
}

void lanes_deal(uint32_t index, uint32_t n_lanes) {
    static uint16_t next_tags[MAX_NODES]; /* by node */
    const struct link_batch *batch = &this_link.board->batches[index];
    struct deal *deal = &this_link.lanes->deals[index];

    for (uint32_t position = 0; position < batch->n_nodes; position++) {
        uint16_t *next = &next_tags[batch->nodes[position]];
        deal->first_tags[position] = *next;
        *next = (*next + N_STAGES) % N_TAGS;
    }
    deal->n_running = n_lanes;
    deal->has_spoilt_input = false;
    for (uint32_t i = 1; i < n_lanes; i++) {
        struct lane *lane = &this_link.lanes->lanes[i];
        lane->order[lane->posted % LINK_BATCHES] = index;
        lane->posted++;
        if (sleeper_needs_wakeup(&lane->asleep))
            syscall(SYS_futex, &lane->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
    }
}

bool lane_has_next(void) {
    return (this_link.lane ? own_lane()->posted : this_link.board->posted) != n_taken;
}

uint32_t lane_take_next(void) {
    return (this_link.lane ? own_lane()->order : this_link.board->order)[n_taken++ % LINK_BATCHES];
}

void lane_finish(uint32_t index, bool has_spoilt_input) {
    struct deal *deal = &this_link.lanes->deals[index];

    if (has_spoilt_input)
        deal->has_spoilt_input = true;
    if (--deal->n_running == 0)
        this_link.board->batches[index].state = deal->has_spoilt_input ? LINK_SPOILT : LINK_DONE;
}

void lane_sleep(uint64_t timeout_ns) {
    struct timespec timeout = timespec_from_ns(MIN(timeout_ns, PULSE_NS));
    struct lane *lane = own_lane();

    lane->asleep = 1;
    if (!lane_has_next())
        syscall(SYS_futex, &lane->asleep, FUTEX_WAIT, 1, &timeout, NULL, 0);
    lane->asleep = 0;
}

static bool pulse_is_due(uint64_t now) {
    static uint64_t last_ns;

    if (now - last_ns < PULSE_NS)
        return false;
    last_ns = now;
    return true;
}

bool lane_keep_alive(uint64_t now) {
    if (pulse_is_due(now)) {
        own_lane()->has_pulse = true;
        channel_receive(&this_link.first_lane);
    }
    return !this_link.first_lane.ended;
}

bool lanes_are_alive(uint64_t now) {
    static uint8_t n_missed[MAX_LANES];

    if (!pulse_is_due(now))
        return true;
    for (int i = 1; i < this_link.n_lanes; i++) {
        bool has_pulse = atomic_exchange(&this_link.lanes->lanes[i].has_pulse, false);
        n_missed[i] = has_pulse ? 0 : n_missed[i] + 1;
        if (n_missed[i] >= MOST_MISSED_PULSES)
            return false;
    }
    return true;
}
