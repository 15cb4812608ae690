/* All-reduce on host memory by a client that speaks nothing but JSON lines on $COLLD_SOCKET. It
 * writes the requests that it has when it must wait, and sleeps in read() for the replies. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "peer.h"

#define MAX_LINE 512

static char group[64];
static int connection = -1;
static FILE *replies;

static char requests[64 * KiB];
static size_t n_unsent, n_unanswered, last_id;

/* The one registered buffer. */
static char *base;
static size_t length;
static long buffer;

static void require(bool is_so, const char *what) {
    if (!is_so)
        team_fail(EXIT_FAILURE, "cannot %s: %s", what, strerror(errno));
}

/* Attaches the descriptor unless it is -1. */
static void send_requests(int fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {0};
    struct iovec text = {requests, n_unsent};
    struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1};

    if (fd >= 0) {
        struct cmsghdr header = {
            .cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(control, &header, sizeof(header));
        memcpy(control + CMSG_LEN(0), &fd, sizeof(fd));
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
    }
    require(sendmsg(connection, &message, MSG_NOSIGNAL) == (ssize_t)n_unsent, "write to colld");
    n_unsent = 0;
}

/* The format gives the members of params. */
static PRINTF(2, 3) void queue_request(const char *method, const char *format, ...) {
    char params[MAX_LINE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(params, sizeof(params), format, arguments);
    va_end(arguments);
    if (sizeof(requests) - n_unsent < 2 * MAX_LINE)
        send_requests(-1);
    n_unsent += snprintf(requests + n_unsent, sizeof(requests) - n_unsent,
                         "{\"jsonrpc\":\"2.0\",\"id\":%zu,\"method\":\"%s\",\"params\":{%s}}\n",
                         ++last_id, method, params);
    n_unanswered++;
}

/* The result is valid until the next call. */
static const char *read_reply(void) {
    static char *line;
    static size_t capacity;

    if (n_unsent > 0)
        send_requests(-1);
    if (getline(&line, &capacity, replies) < 0)
        team_fail(EXIT_FAILURE, "colld has closed the connection");
    if (!strstr(line, "\"result\""))
        team_fail(EXIT_FAILURE, "colld answers %s", line);
    n_unanswered--;
    return line;
}

static void read_replies(void) {
    while (n_unanswered > 0)
        read_reply();
}

static void *register_memory(size_t bytes) {
    int fd = memfd_create("peer-socket", MFD_ALLOW_SEALING);

    require(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0 &&
                fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0,
            "create shared memory");
    base = mmap(NULL, length = bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(base != MAP_FAILED, "map shared memory");
    queue_request("buffer.register", "\"memory\":\"host\",\"size\":%zu", bytes);
    send_requests(fd);
    close(fd);

    const char *member = strstr(read_reply(), "\"buffer\":");
    if (!member)
        team_fail(EXIT_FAILURE, "colld has named no buffer");
    buffer = strtol(strchr(member, ':') + 1, NULL, 10);
    return base;
}

static void release_memory(void *memory) {
    queue_request("buffer.release", "\"buffer\":%ld", buffer);
    read_replies();
    munmap(memory, length);
}

static void join(struct trial *trial) {
    struct sockaddr_un address = {AF_UNIX};
    const char *path = getenv("COLLD_SOCKET");

    if (connection >= 0)
        return;
    if (!path || strlen(path) >= sizeof(address.sun_path))
        team_fail(EXIT_FAILURE, "COLLD_SOCKET must name colld's socket");
    memcpy(address.sun_path, path, strlen(path));
    connection = socket(AF_UNIX, SOCK_STREAM, 0);
    require(connection >= 0 &&
                connect(connection, (struct sockaddr *)&address, sizeof(address)) == 0 &&
                (replies = fdopen(connection, "r")),
            "connect to colld");
    queue_request("group.join", "\"group\":\"%s\",\"size\":%d,\"rank\":%d,\"transient\":true",
                  group, trial->ranks, trial->rank);
    read_replies();
}

static void call_all_reduce(struct trial *trial, const struct slot *slot) {
    queue_request("all_reduce",
                  "\"group\":\"%s\",\"send\":{\"buffer\":%ld,\"offset\":%td},"
                  "\"recv\":{\"buffer\":%ld,\"offset\":%td},"
                  "\"count\":%zu,\"dtype\":\"%s\",\"op\":\"%s\"",
                  group, buffer, slot->input - base, buffer, slot->output - base, trial->count,
                  coll_dtype_name(trial->dtype), coll_op_name(trial->op));
}

static void run_rank(struct team *team, void *unused) {
    static const struct memory_kind memory = {register_memory, release_memory,
                                              .needs_connection = true};
    static const struct call calls[] = {{&all_reduce, call_all_reduce}, {0}};
    static const struct backend bare = {&memory, calls, join, read_replies,
                                        .end_row = peer_report_row};

    series_run(&bare, &bench_options, team);
}

int main(int argc, char **argv) {
    peer_parse_options(argc, argv);
    snprintf(group, sizeof(group), "socket-%d", (int)getpid());
    return team_run((struct team_plan){(int)bench_options.ranks}, run_rank, NULL);
}
