#include "interrupt.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* A call that returns within this time was not stuck. */
#define GRACE_US 50000

static _Thread_local bool is_main_thread;
static pid_t watched_process;
static void (*python_handler)(int);
static sem_t signalled;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static coll_group *stuck_group;
static _Atomic uint64_t current_call, interrupted_call;

void interrupt_allow(coll_group *group) {
    if (!is_main_thread)
        return;
    pthread_mutex_lock(&lock);
    stuck_group = group;
    current_call += group != NULL;
    pthread_mutex_unlock(&lock);
}

void interrupt_forbid(void) {
    interrupt_allow(NULL);
}

static void on_signal(int number) {
    int saved = errno;
    python_handler(number);
    interrupted_call = current_call;
    sem_post(&signalled);
    errno = saved;
}

static void *abort_stuck_calls(void *unused) {
    for (;;) {
        if (sem_wait(&signalled) != 0)
            continue;
        usleep(GRACE_US);
        pthread_mutex_lock(&lock);
        if (stuck_group && interrupted_call == current_call)
            coll_group_abort(stuck_group);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

/* A forked child has no such thread, and starts its own. */
static bool start_thread(void) {
    sigset_t all, before;
    pthread_t thread;

    if (watched_process == getpid())
        return true;
    pthread_mutex_init(&lock, NULL);
    sem_init(&signalled, 0, 0);
    stuck_group = NULL;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, abort_stuck_calls, NULL) == 0) {
        pthread_detach(thread);
        watched_process = getpid();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return watched_process == getpid();
}

PyObject *interrupt_watch(PyObject *module, PyObject *unused) {
    struct sigaction action;

    sigaction(SIGINT, NULL, &action);
    bool is_plain = !(action.sa_flags & SA_SIGINFO) && action.sa_handler != SIG_DFL &&
                    action.sa_handler != SIG_IGN;
    if (is_plain && !python_handler)
        python_handler = action.sa_handler;
    is_main_thread = start_thread();
    /* Any other handler may be one that calls this module's in turn. */
    if (is_main_thread && is_plain && action.sa_handler == python_handler) {
        action.sa_handler = on_signal;
        sigaction(SIGINT, &action, NULL);
    }
    Py_RETURN_NONE;
}
