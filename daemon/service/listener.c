#include "daemon/service/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/service/connection.h"
#include "ipc/address.h"

static struct sockaddr_un address;
static char lock_path[sizeof(address.sun_path) + sizeof(".lock")];
static int lock_fd = -1, socket_fd = -1;
static int spare_fd = -1; /* given up to turn a client away when descriptors have run out */
static bool is_inherited; /* systemd keeps the socket, and its clients, for the next daemon */
static sd_event_source *source;

static int on_client(sd_event_source *io, int fd, uint32_t events, void *context) {
    int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client >= 0) {
        connection_open(sd_event_source_get_event(io), client);
    } else if (errno == EMFILE || errno == ENFILE) {
        close(spare_fd);
        client = accept4(fd, NULL, NULL, SOCK_CLOEXEC);
        struct error error;
        error_set(&error, ERROR_LIMIT, "colld has no descriptor left for another client");
        if (client >= 0)
            connection_turn_away(client, &error);
        spare_fd = eventfd(0, EFD_CLOEXEC);
    }
    return 0;
}

static bool fail(const char *doing, const char *path, struct error *error) {
    return error_set(error, ERROR_UNAVAILABLE, "cannot %s %s: %s", doing, path, strerror(errno));
}

static bool make_default_folder(struct error *error) {
    struct sockaddr_un copy = address;
    const char *folder = dirname(copy.sun_path);
    struct stat status;

    if ((mkdir(folder, 0755) < 0 && errno != EEXIST) || lstat(folder, &status) < 0)
        return fail("create", folder, error);
    return status.st_uid == geteuid() ||
           error_set(error, ERROR_DENIED, "%s belongs to another user", folder);
}

/* A daemon that exits removes its lock file, so a lock counts only if the file is still in place.
 */
static bool take_lock(struct error *error) {
    snprintf(lock_path, sizeof(lock_path), "%s.lock", address.sun_path);
    for (;;) {
        struct stat held;
        int fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0)
            return fail("create", lock_path, error);
        if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
            close(fd);
            return error_set(error, ERROR_EXISTS, "another colld is already serving %s",
                             address.sun_path);
        }
        if (fstat(fd, &held) < 0 || held.st_nlink > 0) {
            lock_fd = fd;
            return true;
        }
        close(fd);
    }
}

static bool remove_stale_socket(struct error *error) {
    struct stat status;
    if (lstat(address.sun_path, &status) < 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, ERROR_EXISTS, "%s exists and is not a socket", address.sun_path);
    int other = address_reach(&address, error);
    if (other >= 0) {
        close(other);
        return error_set(error, ERROR_EXISTS, "another program is already serving %s",
                         address.sun_path);
    }
    return unlink(address.sun_path) == 0 || fail("remove", address.sun_path, error);
}

bool listener_prepare(struct error *error) {
    int n = sd_listen_fds(true), fd = SD_LISTEN_FDS_START;

    if (n == 0) {
        address_default(&address);
        return true;
    }
    if (n != 1 || sd_is_socket_unix(fd, SOCK_STREAM, true, NULL, 0) <= 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) < 0 ||
        !*address.sun_path || address.sun_path[sizeof(address.sun_path) - 1])
        return error_set(
            error, ERROR_INVALID,
            "socket activation must pass one listening Unix stream socket with a path");
    socket_fd = fd;
    is_inherited = true;
    return fcntl(fd, F_SETFL, O_NONBLOCK) == 0 || fail("take over", address.sun_path, error);
}

static bool create_socket(const char *path, gid_t gid, struct error *error) {
    if (!(path ? address_from_path(&address, path, error) : make_default_folder(error)) ||
        !take_lock(error) || !remove_stale_socket(error))
        return false;

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Linux gives the file the socket's mode, so it is never open to other users. */
    if (fd < 0 || fchmod(fd, 0600) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return fail("create", address.sun_path, error);
    socket_fd = fd;
    if (gid != NOT_SHARED &&
        (lchown(address.sun_path, (uid_t)-1, gid) < 0 || chmod(address.sun_path, 0660) < 0))
        return fail("give the \"socket_group\" access to", address.sun_path, error);
    return listen(fd, SOMAXCONN) == 0 || fail("listen on", address.sun_path, error);
}

bool listener_open(sd_event *event, const char *path, gid_t gid, struct error *error) {
    if (!is_inherited && !create_socket(path, gid, error))
        return false;
    if (is_inherited && (gid != NOT_SHARED || (path && strcmp(path, address.sun_path) != 0)))
        log_line(LOG_WARNING, "the socket's path and group are set by its unit, not by colld");
    if (sd_event_add_io(event, &source, socket_fd, EPOLLIN, on_client, NULL) < 0)
        return fail("listen on", address.sun_path, error);
    sd_event_source_set_enabled(source, SD_EVENT_OFF);
    spare_fd = eventfd(0, EFD_CLOEXEC);
    return true;
}

void listener_accept(void) {
    sd_event_source_set_enabled(source, SD_EVENT_ON);
}

void listener_close(void) {
    source = sd_event_source_disable_unref(source);
    if (socket_fd >= 0 && !is_inherited)
        unlink(address.sun_path);
    if (socket_fd >= 0)
        close(socket_fd);
    if (lock_fd >= 0)
        unlink(lock_path);
    socket_fd = lock_fd = -1;
}

const char *listener_path(void) {
    return address.sun_path;
}
