#include "ipc/fd_list.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* A socket may linger, or hold one that does, and a file's server may not answer. */
static bool closes_at_once(int fd) {
    struct statx status;
    return fcntl(fd, F_GET_SEALS) >= 0 ||
           (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
            (S_ISCHR(status.stx_mode) || S_ISFIFO(status.stx_mode)));
}

static void close_all(struct fd_list *list) {
    while (list->n) {
        int fd = list->fds[--list->n];
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
        close(fd);
    }
}

static void *close_and_free(void *list) {
    close_all(list);
    free(list);
    return NULL;
}

void fd_list_close(struct fd_list *list) {
    while (list->n && closes_at_once(list->fds[list->n - 1]))
        close(list->fds[--list->n]);
    if (!list->n)
        return;

    struct fd_list *rest = malloc(sizeof(*rest));
    pthread_t thread;
    if (rest)
        *rest = *list;
    if (rest && pthread_create(&thread, NULL, close_and_free, rest) == 0) {
        pthread_detach(thread);
        list->n = 0;
    } else {
        free(rest);
        close_all(list);
    }
}
