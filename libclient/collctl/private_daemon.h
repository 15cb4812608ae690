/* A colld for one command, on a socket in a folder of its own. It ends with collctl. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct private_daemon {
    pid_t pid; /* 0 unless it runs */
    char *folder, *socket;
};

/* Returns once it answers, or false after saying why. config may be NULL. */
bool private_daemon_start(struct private_daemon *colld, const char *config);

/* Also tidies up after a failed start. */
void private_daemon_stop(struct private_daemon *colld);
