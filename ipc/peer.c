#include "ipc/peer.h"

#include <errno.h>
#include <grp.h>
#include <string.h>

bool peer_credentials(int fd, struct ucred *peer) {
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof(*peer)}) == 0;
}

json_t *peer_groups(int fd, gid_t primary) {
    socklen_t size = 0;
    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size); /* only to learn the size */
    AUTO_FREE gid_t *gids = malloc(size + 1);
    if (!gids || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, gids, &size) < 0)
        return NULL;

    json_t *list = json_pack("[I]", (json_int_t)primary);
    for (size_t i = 0; i < size / sizeof(gid_t); i++)
        json_array_append_new(list, json_integer(gids[i]));
    return list;
}

bool unix_group_find(const char *name, gid_t *gid, struct error *error) {
    struct group entry, *found = NULL;

    for (size_t size = 4 * KiB; size <= 64 * MiB; size *= 4) {
        AUTO_FREE char *strings = malloc(size);
        if (!strings || getgrnam_r(name, &entry, strings, size, &found) != ERANGE)
            break;
    }
    bool is_number = *name && !name[strspn(name, "0123456789")];
    unsigned long long number = found       ? entry.gr_gid
                                : is_number ? strtoull(name, NULL, 10)
                                            : UINT32_MAX;
    if (number >= UINT32_MAX)
        return error_set(error, ERROR_NOT_FOUND, "there is no Unix group \"%.100s\"", name);
    *gid = (gid_t)number;
    return true;
}
