/* Where the daemon's socket is. */
#pragma once

#include <sys/un.h>

#include "protocol/error.h"

#define SYSTEM_SOCKET "/run/colld/colld.sock"

/* The socket of a daemon that this user starts: the system's for root, otherwise one in
 * $XDG_RUNTIME_DIR or in a folder of /tmp. */
void address_default(struct sockaddr_un *address);

bool address_from_path(struct sockaddr_un *address, const char *path, struct error *error);

/* Connects to whoever listens there, or returns -1. */
int address_reach(const struct sockaddr_un *address, struct error *error);

/* Connects to path, or else $COLLD_SOCKET, the user's own daemon or the system's; or returns -1.
 * Refuses another user's daemon. */
int address_connect(const char *path, struct error *error);
