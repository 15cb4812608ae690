/* Carries colld's lines to other daemons, and theirs to colld. Nothing here blocks. */
#pragma once

#include <stdbool.h>

void control_start(void);

/* Moves what can be moved. Says whether anything did that more may soon follow, which is not so of
 * heartbeats. */
bool control_poll(void);

/* Whether a message is part of the way, and so needs further polls. */
bool control_is_busy(void);

/* Tells every daemon, at the next poll, that this node is lost. The reason needs no escaping. */
void control_announce_loss(const char *reason);
