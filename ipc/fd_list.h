/* Descriptors that another process has sent, and that may be of any kind. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "protocol/limits.h"

struct fd_list {
    size_t n;
    bool incomplete; /* more were sent than could be received */
    int fds[MAX_LINE_FDS];
};

/* Never waits: those whose closing could are closed on another thread. */
void fd_list_close(struct fd_list *list);
