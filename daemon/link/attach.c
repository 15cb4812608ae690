/* Start-up: the links introduce their daemons to each other, and attach only if all of them fit
 * together. Every link judges the same introductions, and the first one gives the verdict. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/link/link.h"
#include "daemon/link/memory.h"
#include "daemon/log.h"
#include "ipc/address.h"
#include "protocol/params.h"

#define ANSWER_SECONDS 30 /* a daemon that is starting answers once its GPUs are ready */

static int rank, n_ranks; /* in the whole job */

static bool await_line(struct channel *channel, struct line *line, struct error *error) {
    while (!channel_take(channel, line)) {
        if (channel->ended)
            return error_set(error, ERROR_UNAVAILABLE, "colld has closed the connection");
        bool has_more = channel_flush(channel) && channel_unsent(channel);
        struct pollfd socket = {channel->fd, has_more ? POLLIN | POLLOUT : POLLIN};
        if (poll(&socket, 1, ANSWER_SECONDS * 1000) == 0)
            return error_set(error, ERROR_TIMEOUT, "colld has not answered in %d s",
                             ANSWER_SECONDS);
        channel_receive(channel);
    }
    return true;
}

/* Takes over params. */
static json_t *call(struct channel *channel, const char *method, json_t *params, const int *fds,
                    size_t n_fds, struct error *error) {
    json_t *request =
        json_pack("{ss si ss so}", "jsonrpc", "2.0", "id", 1, "method", method, "params", params);
    CLEANUP(line_clear) struct line reply = {0};

    if (!channel_queue(channel, link_require(request), fds, n_fds)) {
        error_from_errno(error, "write to colld");
        return NULL;
    }
    if (!await_line(channel, &reply, error))
        return NULL;
    json_t *result = json_object_get(reply.json, "result");
    json_t *refusal = json_object_get(reply.json, "error");
    if (refusal)
        error_from_json(error, refusal);
    else if (!result)
        error_set(error, ERROR_INVALID, "what listens on the socket does not answer as colld does");
    return refusal ? NULL : json_incref(result);
}

static json_t *ask_for_hello(struct channel *channel, struct error *error) {
    json_auto_t *status = call(channel, "status", json_object(), NULL, 0, error);
    const char *name, *version;
    json_t *gpu;
    int protocol;
    size_t i;

    if (!status)
        return NULL;
    if (json_unpack(status, "{ss ss si}", "node", &name, "version", &version, "protocol",
                    &protocol) < 0) {
        error_set(error, ERROR_INVALID, "the status lacks the node's name, version or protocol");
        return NULL;
    }
    snprintf(this_link.name, sizeof(this_link.name), "%s", name);
    json_t *gpus = json_array();
    json_array_foreach(json_object_get(status, "gpus"), i, gpu)
        json_array_append_new(gpus, json_pack("{sO* sO* sO*}", "name", json_object_get(gpu, "name"),
                                              "uuid", json_object_get(gpu, "uuid"), "model",
                                              json_object_get(gpu, "model")));
    return link_require(json_pack("{ss ss si so sO*}", "name", name, "version", version, "protocol",
                                  protocol, "gpus", gpus, "instance",
                                  json_object_get(json_object_get(status, "link"), "instance")));
}

/* A path or a host name need not be UTF-8, which JSON insists on. */
static json_t *json_text(char *text) {
    json_t *json = json_string(text);
    if (json)
        return json;
    for (char *c = text; *c; c++)
        if ((unsigned char)*c > 0x7f)
            *c = '?';
    return json_string(text);
}

/* Where this link runs and what it is, with its daemon's `hello` or else a `problem`. */
static json_t *introduce(struct channel *channel, const char *socket) {
    char host[MPI_MAX_PROCESSOR_NAME], where[sizeof(host) + 32];
    struct error error;
    int length;

    MPI_Get_processor_name(host, &length);
    snprintf(where, sizeof(where), "MPI rank %d on %s", rank, host);
    channel_init(channel, address_connect(socket, &error));
    json_t *hello = channel->fd < 0 ? NULL : ask_for_hello(channel, &error);
    return link_require(json_pack(
        "{so ss si so}", "where", json_text(where), "version", COLLD_VERSION, "protocol",
        PROTOCOL_VERSION, hello ? "hello" : "problem", hello ? hello : json_text(error.message)));
}

static json_t *gather(const json_t *own) {
    size_t n = (size_t)n_ranks;
    AUTO_FREE char *text = link_require(json_dumps(own, JSON_COMPACT));
    AUTO_FREE int *lengths = link_require(calloc(n, sizeof(int)));
    AUTO_FREE int *starts = link_require(calloc(n + 1, sizeof(int)));
    int length = (int)strlen(text);

    MPI_Allgather(&length, 1, MPI_INT, lengths, 1, MPI_INT, MPI_COMM_WORLD);
    for (size_t i = 0; i < n; i++)
        starts[i + 1] = starts[i] + lengths[i];
    AUTO_FREE char *texts = link_require(malloc((size_t)starts[n] + 1));
    MPI_Allgatherv(text, length, MPI_CHAR, texts, lengths, starts, MPI_CHAR, MPI_COMM_WORLD);

    json_t *all = link_require(json_array());
    for (size_t i = 0; i < n; i++)
        json_array_append_new(
            all, link_require(json_loadb(texts + starts[i], (size_t)lengths[i], 0, NULL)));
    return all;
}

struct release {
    char text[128];
};

static struct release release_of(const json_t *program) {
    struct release release;
    snprintf(release.text, sizeof(release.text), "%s (protocol %d)",
             json_member_string(program, "version"),
             (int)json_integer_value(json_object_get(program, "protocol")));
    return release;
}

static const char *name_of(const json_t *link) {
    return json_member_string(json_object_get(link, "hello"), "name");
}

static const char *where_is(const json_t *link) {
    return json_member_string(link, "where");
}

static bool check_link(const json_t *link, const json_t *first, struct error *error) {
    const json_t *hello = json_object_get(link, "hello");

    if (!hello)
        return error_set(error, ERROR_UNAVAILABLE, "%s has no daemon to attach to: %s",
                         where_is(link), json_member_string(link, "problem"));
    struct release daemon = release_of(hello), own = release_of(link), usual = release_of(first);
    if (strcmp(daemon.text, own.text) != 0)
        return error_set(error, ERROR_MISMATCH, "node \"%s\" (%s) runs colld %s, but colld-link %s",
                         name_of(link), where_is(link), daemon.text, own.text);
    if (strcmp(own.text, usual.text) != 0)
        return error_set(error, ERROR_MISMATCH,
                         "node \"%s\" (%s) runs colld %s, but node \"%s\" (%s) runs colld %s",
                         name_of(first), where_is(first), usual.text, name_of(link), where_is(link),
                         own.text);
    return true;
}

static bool share_a_daemon(const json_t *link, const json_t *other) {
    return json_equal(json_object_get(json_object_get(link, "hello"), "instance"),
                      json_object_get(json_object_get(other, "hello"), "instance"));
}

/* Lists the links under their nodes' names. Both keep the order of ranks. */
static bool sort_into_nodes(const json_t *links, json_t *nodes, struct error *error) {
    json_t *link;
    size_t i;

    json_array_foreach(links, i, link) {
        if (!check_link(link, json_array_get(links, 0), error))
            return false;
        json_t *node = json_object_get(nodes, name_of(link));
        const json_t *namesake = json_array_get(node, 0);
        if (namesake && !share_a_daemon(link, namesake))
            return error_set(
                error, ERROR_EXISTS,
                "two nodes are named \"%s\": %s and %s; give each daemon its own --node",
                name_of(link), where_is(namesake), where_is(link));
        if (!node)
            json_object_set_new(nodes, name_of(link), node = link_require(json_array()));
        json_array_append(node, link);
    }
    return json_object_size(nodes) <= MAX_NODES ||
           error_set(error, ERROR_LIMIT, "mpirun has reached %zu nodes, but colld joins at most %d",
                     json_object_size(nodes), MAX_NODES);
}

/* Numbers this link's node and lane, and returns the hello of every node. */
static json_t *find_place(json_t *nodes, const json_t *own) {
    json_t *hellos = link_require(json_array()), *node, *link;
    const char *name;
    size_t lane;

    this_link.n_lanes = MAX_LANES;
    json_object_foreach(nodes, name, node) {
        json_array_foreach(node, lane, link) {
            if (link == own) {
                this_link.node = this_link.n_nodes;
                this_link.lane = (int)lane;
            }
        }
        json_array_append(hellos, json_object_get(json_array_get(node, 0), "hello"));
        this_link.n_lanes = MIN(this_link.n_lanes, (int)json_array_size(node));
        this_link.n_nodes++;
    }
    return hellos;
}

/* Finalising keeps the others from ending the job before the reason is out. */
static _Noreturn void refuse_together(const struct error *error) {
    if (rank == 0)
        log_line(LOG_ERR, "%s", error->message);
    MPI_Finalize();
    _exit(EXIT_FAILURE);
}

static bool attach(struct channel *channel, json_t *hellos, int board_fd, struct error *error) {
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_from_errno(error, "create a socket");
    channel_init(&this_link.daemon, ends[0]);
    this_link.daemon.is_trusted = true;
    json_auto_t *result = call(channel, "link.attach",
                               json_pack("{sO si}", "nodes", hellos, "position", this_link.node),
                               (int[]){ends[1], board_fd}, 2, error);
    close(ends[1]);
    close(board_fd);
    return result;
}

/* Returns that of this node's lanes. */
static MPI_Comm create_communicators(void) {
    bool is_used = this_link.lane < this_link.n_lanes;
    MPI_Comm node;

    MPI_Comm_split(MPI_COMM_WORLD, is_used ? this_link.node : MPI_UNDEFINED, this_link.lane, &node);
    MPI_Comm_split(MPI_COMM_WORLD, is_used ? this_link.lane : MPI_UNDEFINED, this_link.node,
                   &this_link.data);
    if (this_link.lane == 0)
        MPI_Comm_dup(this_link.data, &this_link.control);
    return node;
}

void link_attach(const char *socket) {
    CLEANUP(channel_close) struct channel channel = {.fd = -1};
    struct error error;
    int board_fd = -1;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &n_ranks);
    json_auto_t *own = introduce(&channel, socket);
    json_auto_t *links = gather(own), *nodes = link_require(json_object());
    if (!sort_into_nodes(links, nodes, &error))
        refuse_together(&error);
    json_auto_t *hellos = find_place(nodes, json_array_get(links, (size_t)rank));

    MPI_Comm node = create_communicators();
    if (node == MPI_COMM_NULL)
        return;
    if (!memory_share(node, &board_fd, &error) ||
        (this_link.lane == 0 && !attach(&channel, hellos, board_fd, &error)))
        link_fail("cannot attach to node \"%s\" (%s): %s", this_link.name, where_is(own),
                  error.message);
}
