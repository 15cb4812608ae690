/* Commands that change groups or seats, as every node carries them out when the ledger has come to
 * them. The node that a command came from also answers it. */
#pragma once

#include "daemon/service/commands.h"

/* Takes over the entry and the reply, and pauses the connection until the entry has been applied.
 */
bool change_submit(struct command *command, json_t *entry, struct error *error);
