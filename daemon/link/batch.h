/* Runs this lane's stripes of the batches that colld posts on the board, all at the same time. */
#pragma once

#include <stdbool.h>

bool batches_are_running(void);

/* Launches and advances them. Says whether any has begun or finished a stage. */
bool batches_poll(void);
