/* The listening socket. A lock beside it tells a live daemon's socket from a stale one. */
#pragma once

#include <systemd/sd-event.h>

#include "protocol/error.h"

/* Settles on the socket that systemd has passed in, or else on the default path. */
bool listener_prepare(struct error *error);

/* path may be NULL for the default, and gid -1 for no group; a socket from systemd takes neither.
 * Clients can connect from now on, and wait to be accepted. */
bool listener_open(sd_event *event, const char *path, gid_t gid, struct error *error);
void listener_accept(void);
void listener_close(void);
const char *listener_path(void);
