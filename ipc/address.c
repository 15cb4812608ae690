#include "ipc/address.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ipc/peer.h"

void address_default(struct sockaddr_un *address) {
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    char *path = address->sun_path;
    size_t size = sizeof(address->sun_path);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX, .sun_path = SYSTEM_SOCKET};
    if (geteuid() == 0)
        return;
    if (!runtime || !*runtime || (size_t)snprintf(path, size, "%s/colld.sock", runtime) >= size)
        snprintf(path, size, "/tmp/colld-%u/colld.sock", geteuid());
}

bool address_from_path(struct sockaddr_un *address, const char *path, struct error *error) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof(address->sun_path))
        return error_set(error, ERROR_INVALID, "a socket's path must be 1 to %zu bytes: \"%s\"",
                         sizeof(address->sun_path) - 1, path);
    memcpy(address->sun_path, path, strlen(path));
    return true;
}

int address_reach(const struct sockaddr_un *address, struct error *error) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        error_from_errno(error, "create a socket");
        return -1;
    }
    if (TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)address, sizeof(*address))) == 0)
        return fd;
    error_set(error, errno == EACCES ? ERROR_DENIED : ERROR_UNAVAILABLE,
              "cannot reach colld at %s: %s", address->sun_path, strerror(errno));
    close(fd);
    return -1;
}

/* A daemon is handed all of a client's memory, and anyone can create a socket in /tmp. Only root
 * can arrange for the system's. */
static int connect_to_trusted(const struct sockaddr_un *address, struct error *error) {
    const char *allowed = secure_getenv("COLLD_TRUST_UID");
    int fd = address_reach(address, error);
    struct ucred peer = {.uid = (uid_t)-1};
    char uid[16];

    if (fd < 0 || strcmp(address->sun_path, SYSTEM_SOCKET) == 0)
        return fd;
    peer_credentials(fd, &peer);
    snprintf(uid, sizeof(uid), "%u", peer.uid);
    if (peer.uid == geteuid() || peer.uid == 0 || (allowed && strcmp(allowed, uid) == 0))
        return fd;
    close(fd);
    error_set(error, ERROR_DENIED,
              "the daemon at %s belongs to another user; if you trust them, set COLLD_TRUST_UID=%s",
              address->sun_path, uid);
    return -1;
}

int address_connect(const char *path, struct error *error) {
    struct sockaddr_un address;

    if (!path)
        path = secure_getenv("COLLD_SOCKET");
    if (path && *path)
        return address_from_path(&address, path, error) ? connect_to_trusted(&address, error) : -1;

    address_default(&address);
    int fd = connect_to_trusted(&address, error);
    if (fd >= 0 || geteuid() == 0 || (access(SYSTEM_SOCKET, F_OK) < 0 && errno == ENOENT))
        return fd;
    return address_connect(SYSTEM_SOCKET, error);
}
