#include "private_daemon.h"

#include <err.h>
#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collctl.h"

#define LOOK_EVERY_US 2000

/* Prefers the colld that was built or installed with this collctl. */
static _Noreturn void become_colld(const char *socket, const char *config) {
    /* Without a configuration file the list ends early. */
    char *arguments[] = {"colld",        "--socket", (char *)socket, config ? "--config" : NULL,
                         (char *)config, NULL};
    char *self = realpath("/proc/self/exe", NULL), *beside;

    /* Ctrl-C is for the command, which may need colld to wind down. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    unsetenv("NOTIFY_SOCKET");
    if (self && asprintf(&beside, "%s/colld", dirname(self)) > 0)
        execv(beside, arguments);
    execvp("colld", arguments);
    warn("cannot run colld");
    _exit(EXIT_FAILURE);
}

/* colld listens early, but answers only once its GPUs are ready. */
static bool answers(const char *socket) {
    coll_client *client = NULL;
    bool answered = coll_connect(socket, &client) == COLL_OK &&
                    coll_call(client, "status", NULL, NULL) == COLL_OK;
    coll_disconnect(client);
    return answered;
}

static bool make_folder(struct private_daemon *colld) {
    /* Not $TMPDIR, which is often too long for a socket's path. */
    char folder[] = "/tmp/colld-run-XXXXXX";
    return mkdtemp(folder) && (colld->folder = strdup(folder)) &&
           asprintf(&colld->socket, "%s/socket", folder) > 0;
}

bool private_daemon_start(struct private_daemon *colld, const char *config) {
    pid_t pid = make_folder(colld) ? fork() : -1;
    if (pid == 0)
        become_colld(colld->socket, config);
    if (pid < 0) {
        warn("cannot start a private colld");
        return false;
    }
    while (!answers(colld->socket)) {
        if (waitpid(pid, NULL, WNOHANG) != 0) {
            warnx("the private colld did not start");
            return false;
        }
        usleep(LOOK_EVERY_US);
    }
    colld->pid = pid;
    return true;
}

void private_daemon_stop(struct private_daemon *colld) {
    char lock[64];

    if (colld->pid) {
        kill(colld->pid, SIGTERM);
        TEMP_FAILURE_RETRY(waitpid(colld->pid, NULL, 0));
    }
    /* A colld that was killed leaves these behind. */
    if (colld->socket) {
        snprintf(lock, sizeof(lock), "%s.lock", colld->socket);
        unlink(lock);
        unlink(colld->socket);
        rmdir(colld->folder);
    }
    free(TAKE(colld->socket));
    free(TAKE(colld->folder));
}
