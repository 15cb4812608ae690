/* Running colld-gpu, which lies beside colld. */
#pragma once

#include <jansson.h>
#include <stddef.h>
#include <sys/types.h>

/* Gives the child fds[i] as descriptor first_fd + i, and `environment` (an object of strings, or
 * NULL) on top of colld's own. Returns -1 with errno on failure. */
pid_t spawn_gpu_program(const char *argument, const int *fds, size_t n_fds, int first_fd,
                        json_t *environment);
