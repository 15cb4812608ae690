/* colld takes only a sealed memfd, which MPI's shared windows are not, and MPI cannot carry a
 * descriptor. So the lanes meet at a Unix socket, whose address goes by MPI. */
#include "daemon/link/memory.h"

#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/link/link.h"
#include "ipc/peer.h"
#include "ipc/shared.h"

#define MEETING_SECONDS 30

enum {
    FD_BOARD,
    FD_LANES,
    N_FDS
};

struct meeting_point {
    struct sockaddr_un address;
    socklen_t length;
};

/* An abstract socket is open to everybody. */
static bool is_own_user(int fd) {
    struct ucred peer;
    return peer_credentials(fd, &peer) && peer.uid == geteuid();
}

static bool await_input(int fd, struct error *error) {
    return poll(&(struct pollfd){fd, POLLIN}, 1, MEETING_SECONDS * 1000) != 0 ||
           error_set(error, ERROR_TIMEOUT, "the node's links have not met in %d s",
                     MEETING_SECONDS);
}

/* Binding no name makes the kernel choose an abstract one. */
static bool listen_anywhere(int listener, struct meeting_point *point) {
    *point = (struct meeting_point){{AF_UNIX}, sizeof(point->address)};
    return bind(listener, (struct sockaddr *)&point->address, sizeof(sa_family_t)) == 0 &&
           listen(listener, MAX_LANES) == 0 &&
           getsockname(listener, (struct sockaddr *)&point->address, &point->length) == 0;
}

static bool hand_out(MPI_Comm node, const int fds[N_FDS], struct error *error) {
    static struct channel others[MAX_LANES]; /* stay open, for them to see this process end */
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct meeting_point point;

    if (listener < 0 || !listen_anywhere(listener, &point))
        return error_from_errno(error, "listen for the node's other links");
    /* A synchronous send has left when it returns, and nothing calls MPI for a while. */
    for (int lane = 1; lane < this_link.n_lanes; lane++)
        MPI_Ssend(&point, sizeof(point), MPI_BYTE, lane, 0, node);
    for (struct channel *other = others; other < others + this_link.n_lanes - 1;) {
        if (!await_input(listener, error))
            return false;
        channel_init(other, accept4(listener, NULL, NULL, SOCK_CLOEXEC));
        if (other->fd < 0)
            return error_from_errno(error, "accept another link of the node");
        if (!is_own_user(other->fd))
            channel_close(other);
        else if (!channel_queue(other, json_object(), fds, N_FDS) || !channel_flush(other++))
            return error_from_errno(error, "write to another link of the node");
    }
    close(listener);
    return true;
}

static bool create(MPI_Comm node, int *board_fd, struct error *error) {
    int fds[N_FDS];

    this_link.board = shared_create("colld-link", sizeof(struct link_board), &fds[FD_BOARD], error);
    if (this_link.board)
        this_link.lanes = shared_create("colld-lanes", sizeof(struct lanes), &fds[FD_LANES], error);
    if (!this_link.lanes || (this_link.n_lanes > 1 && !hand_out(node, fds, error)))
        return false;
    close(fds[FD_LANES]);
    *board_fd = fds[FD_BOARD];
    return true;
}

static bool fetch(MPI_Comm node, struct error *error) {
    struct channel *first = &this_link.first_lane;
    CLEANUP(line_clear) struct line line = {0};
    struct meeting_point point;

    MPI_Recv(&point, sizeof(point), MPI_BYTE, 0, 0, node, MPI_STATUS_IGNORE);
    channel_init(first, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (first->fd < 0 || connect(first->fd, (struct sockaddr *)&point.address, point.length) < 0)
        return error_from_errno(error, "reach the node's first link from this network namespace");
    if (!is_own_user(first->fd))
        return error_set(error, ERROR_DENIED, "the links of a node must run as one user");
    while (!channel_take(first, &line) && !first->ended) {
        if (!await_input(first->fd, error))
            return false;
        channel_receive(first);
    }
    if (line.fds.n != N_FDS)
        return error_set(error, ERROR_UNAVAILABLE, "the node's first link has shared no memory");
    this_link.board = shared_map(line.fds.fds[FD_BOARD], sizeof(struct link_board), error);
    if (this_link.board)
        this_link.lanes = shared_map(line.fds.fds[FD_LANES], sizeof(struct lanes), error);
    return this_link.lanes;
}

bool memory_share(MPI_Comm node, int *board_fd, struct error *error) {
    return this_link.lane == 0 ? create(node, board_fd, error) : fetch(node, error);
}
