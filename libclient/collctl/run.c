/* collctl run: a command with the stand-in for NCCL preloaded, and a daemon for it to use. */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collctl.h"
#include "private_daemon.h"

enum {
    EXIT_CANNOT_RUN = 126, /* as in a shell */
    EXIT_NO_SUCH_COMMAND = 127,
    EXIT_SIGNALLED = 128,
};

static const char *config;

static error_t parse_option(int key, char *argument, struct argp_state *state) {
    if (key != 'c')
        return ARGP_ERR_UNKNOWN;
    config = argument;
    return 0;
}

const struct argp run_argp = {
    (const struct argp_option[]){
        {"config", 'c', "FILE", 0, "Always start a private daemon, with this configuration"}, {0}},
    parse_option};

/* It lies below the folder of libcollclient, in a build tree and once installed. */
static bool find_stand_in(char path[PATH_MAX]) {
    char folder[PATH_MAX];
    Dl_info library;

    if (!dladdr(coll_version(), &library) || !realpath(library.dli_fname, folder) ||
        snprintf(path, PATH_MAX, "%s/" NCCL_FOLDER "/libnccl.so.2", dirname(folder)) >= PATH_MAX)
        warnx("cannot tell where libcollclient is");
    else if (access(path, R_OK) < 0)
        warn("the NCCL library, which is built only with the CUDA Toolkit, is missing: %s", path);
    else if (strpbrk(path, ": "))
        warnx("LD_PRELOAD cannot hold a path with a space or a colon: %s", path);
    else
        return true;
    return false;
}

/* The stand-in comes last, since a sanitizer's runtime insists on being first. */
static _Noreturn void become_command(char **command, const char *stand_in, const char *socket) {
    const char *earlier = getenv("LD_PRELOAD");
    char *preload;

    if (asprintf(&preload, "%s%s%s", earlier ? earlier : "", earlier ? ":" : "", stand_in) < 0 ||
        setenv("LD_PRELOAD", preload, true) < 0 ||
        (socket && setenv("COLLD_SOCKET", socket, true) < 0))
        err(EXIT_CANNOT_RUN, "cannot set up the environment");
    execvp(command[0], command);
    int status = errno == ENOENT ? EXIT_NO_SUCH_COMMAND : EXIT_CANNOT_RUN;
    warn("cannot run %s", command[0]);
    _exit(status);
}

/* Returns the wait status. */
static int relay_signals(pid_t child, const sigset_t *signals) {
    siginfo_t info;
    int status = 0;

    while (waitpid(child, &status, WNOHANG) == 0) {
        if (sigwaitinfo(signals, &info) < 0 || info.si_signo == SIGCHLD)
            continue;
        /* The terminal has sent its own to the whole process group. */
        if (info.si_code != SI_KERNEL || info.si_signo == SIGHUP)
            kill(child, info.si_signo);
    }
    return status;
}

static int supervise(char **command, const char *stand_in, const char *socket) {
    static const int relayed[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,  SIGUSR1,
                                  SIGUSR2, SIGALRM, SIGABRT, SIGWINCH, SIGCHLD};
    sigset_t signals, before;

    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(relayed); i++)
        sigaddset(&signals, relayed[i]);
    sigprocmask(SIG_BLOCK, &signals, &before);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* the one signal that cannot be relayed */
        sigprocmask(SIG_SETMASK, &before, NULL);
        become_command(command, stand_in, socket);
    }
    if (child > 0)
        return relay_signals(child, &signals);
    warn("cannot run %s", command[0]);
    return W_EXITCODE(EXIT_CANNOT_RUN, 0);
}

/* Ends collctl in the same way, so that a shell sees no difference. */
static int imitate(int status) {
    sigset_t fatal;
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    return EXIT_SIGNALLED + WTERMSIG(status);
}

static int run_privately(char **command, const char *stand_in) {
    struct private_daemon colld = {0};

    signal(SIGCHLD, SIG_DFL);
    int status = private_daemon_start(&colld, config) ? supervise(command, stand_in, colld.socket)
                                                      : W_EXITCODE(EXIT_NO_DAEMON, 0);
    private_daemon_stop(&colld);
    return imitate(status);
}

int command_run(const struct invocation *invocation) {
    char stand_in[PATH_MAX];
    coll_client *client;

    if (config && invocation->socket) {
        warnx("--config starts a private daemon, so it does not go with --socket");
        return EXIT_USAGE;
    }
    if (!find_stand_in(stand_in))
        return EXIT_REFUSED;
    if (config)
        return run_privately(invocation->rest, stand_in);

    coll_status status = coll_connect(invocation->socket, &client);
    if (status == COLL_OK) {
        coll_disconnect(client);
        AUTO_FREE char *socket = invocation->socket ? realpath(invocation->socket, NULL) : NULL;
        become_command(invocation->rest, stand_in, socket ? socket : invocation->socket);
    }
    if (status == COLL_UNAVAILABLE && !invocation->socket)
        return run_privately(invocation->rest, stand_in);
    warnx("%s", coll_last_error());
    return exit_status_for(status);
}
