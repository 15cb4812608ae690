/* Host memory shared through a memfd. */
#pragma once

#include <stddef.h>

#include "protocol/error.h"

/* New zeroed memory, sealed against shrinking. The caller closes *fd and unmaps the memory. */
void *shared_create(const char *label, size_t size, int *fd, struct error *error);

/* Maps another process's memfd, refusing any whose pages could vanish under the mapping. */
void *shared_map(int fd, size_t size, struct error *error);
