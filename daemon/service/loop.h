/* The event loop. Much of what colld waits for is a word in shared memory, so the loop spins while
 * things are happening and sleeps ever longer when they are not. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <systemd/sd-event.h>

/* Returns when the condition holds, or at the deadline. */
void loop_run(sd_event *event, bool (*until)(void), uint64_t deadline_ns);

/* From the handler of a routine event, such as a heartbeat: nothing is worth spinning for. */
void loop_stay_idle(void);

/* Has it watch the sockets closely for a while. */
void loop_expect_input(void);
