/* Who is at the other end of a Unix socket, according to the kernel. */
#pragma once

#include <sys/socket.h>

#include "protocol/error.h"

bool peer_credentials(int fd, struct ucred *peer);

/* Its primary and supplementary groups, or NULL. */
json_t *peer_groups(int fd, gid_t primary);

/* By name, or else by number. May block on a directory service. */
bool unix_group_find(const char *name, gid_t *gid, struct error *error);
