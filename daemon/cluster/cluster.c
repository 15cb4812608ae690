#include "daemon/cluster/cluster.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>
#include <utlist.h>

#include "daemon/cluster/ballot.h"
#include "daemon/cluster/joint.h"
#include "daemon/cluster/ledger.h"
#include "daemon/cluster/refrain.h"
#include "daemon/cluster/relay.h"
#include "daemon/cluster/reunion.h"
#include "daemon/events.h"
#include "daemon/log.h"
#include "daemon/reserve.h"
#include "daemon/run/worker.h"
#include "daemon/service/loop.h"
#include "ipc/spin.h"

#define LAZY_NS MILLISECOND

/* Each node watches the one before it and those that it is waiting for, and tells all the others.
 */
#define HEARTBEAT_NS (500 * MILLISECOND)
#define MOST_MISSED_HEARTBEATS 6

#define NOBODY UINT32_MAX

struct letter {
    struct letter *prev, *next;
    json_t *message;
};

struct pending_call {
    struct pending_call *prev, *next;
    uint64_t id;
    node_set awaited;
    void (*done)(void *);
    void *context;
};

struct cluster cluster;

static sd_event *event_loop;
static struct channel channel = {.fd = -1};
static sd_event_source *io, *heartbeat;
static uint64_t flush_by_ns; /* 0 if nothing is queued */
static uint8_t missed_heartbeats[MAX_NODES];

static struct letter **inboxes; /* by node: messages that are ahead of the ledger */
static node_set nodes_with_letters;
static uint64_t letters_tried_at;
static struct pending_call *calls;

/* Set when the cluster is about to come apart, and kept until the next one forms. */
static const struct error *loss;
static uint32_t lost_node = NOBODY;
static json_t *former_nodes;

static void become_alone(void) {
    json_t *alone = json_pack("[O]", json_array_get(cluster.nodes, cluster.self));
    json_decref(cluster.nodes);
    cluster = (struct cluster){CLUSTER_ALONE, 1, 0, alone};
}

void cluster_start(sd_event *event, const char *name) {
    json_t *gpus = json_array();
    for (const struct worker *worker = workers; worker < workers + n_workers; worker++)
        json_array_append_new(gpus, json_pack("{ss ss ss}", "name", worker->name, "uuid",
                                              worker->uuid, "model", worker->model));
    event_loop = event;
    cluster = (struct cluster){
        CLUSTER_ALONE, 1, 0,
        json_pack("[{ss ss so}]", "name", name, "version", COLLD_VERSION, "gpus", gpus)};
}

static void note_loss(uint32_t node, const struct error *cause) {
    if (cluster.state == CLUSTER_ALONE || loss)
        return;
    loss = error_keep(cause);
    lost_node = node;
}

static void lose_node(uint32_t node, const char *reason) {
    struct error cause;
    error_set(&cause, ERROR_PEER_LOST, "node \"%s\" was lost: %s", node_name(node), reason);
    note_loss(node, &cause);
}

void cluster_give_up(const char *reason) {
    lose_node(cluster.self, reason);
}

static bool queue_address(const node_set *to, enum link_kind kind) {
    char line[MAX_NODES * sizeof(" 65535")], *end = line;

    *end++ = (char)kind;
    if (to)
        FOR_EACH_NODE(node, to)
            if (node != cluster.self)
                end += sprintf(end, " %u", node);
    *end++ = '\n';
    return channel_queue_text(&channel, line, (size_t)(end - line));
}

static void queue(const node_set *to, const char *type, json_t *message, uint64_t by_ns) {
    if (json_object_set_new(message, "type", json_string(type)) < 0 ||
        json_object_set_new(message, "at", json_uint(ledger_position())) < 0 ||
        json_object_set_new(message, "from", json_uint(cluster.self)) < 0 ||
        !queue_address(to, strcmp(type, "heartbeat") == 0 ? LINK_HEARTBEAT : LINK_WORK)) {
        json_decref(message);
        cluster_give_up("it has run out of memory");
    } else if (!channel_queue(&channel, message, NULL, 0)) {
        cluster_give_up("it has run out of memory");
    }
    flush_by_ns = flush_by_ns ? MIN(flush_by_ns, by_ns) : by_ns;
}

/* Returns the number of nodes that it goes to. */
static uint32_t send_by(const node_set *to, const char *type, json_t *message, uint64_t by_ns) {
    uint32_t n = to ? rank_set_size(to) - rank_set_has(to, cluster.self) : cluster.n_nodes - 1;
    if (n && channel.fd >= 0) {
        queue(to, type, message, by_ns);
        return n;
    }
    json_decref(message);
    return 0;
}

void cluster_send(const node_set *to, const char *type, json_t *message) {
    send_by(to, type, message, 1);
}

void cluster_send_lazily(const node_set *to, const char *type, json_t *message) {
    send_by(to, type, message, now_ns() + LAZY_NS);
}

void cluster_send_to(uint32_t node, const char *type, json_t *message) {
    node_set to = {0};
    rank_set_add(&to, node);
    cluster_send(&to, type, message);
}

void cluster_call(const node_set *to, const char *type, json_t *message, void (*done)(void *),
                  void *context) {
    static uint64_t last_id;

    json_object_set_new(message, "call", json_uint(++last_id));
    if (!send_by(to, type, message, 1)) {
        done(context);
        return;
    }
    struct pending_call *call = reserve_malloc(sizeof(*call));
    *call = (struct pending_call){.id = last_id, .awaited = *to, .done = done, .context = context};
    rank_set_remove(&call->awaited, cluster.self);
    DL_APPEND(calls, call);
}

static void end_call(struct pending_call *call) {
    DL_DELETE(calls, call);
    call->done(call->context);
    free(call);
}

static void on_answer_message(uint32_t from, json_t *message) {
    struct pending_call *call;
    DL_SEARCH_SCALAR(calls, call, id, json_member_uint(message, "answers"));
    if (call)
        rank_set_remove(&call->awaited, from);
    if (call && !rank_set_size(&call->awaited))
        end_call(call);
}

static void handle(uint32_t from, json_t *message) {
    static const struct {
        const char *type;
        void (*handle)(uint32_t from, json_t *message);
    } handlers[] = {
#define X(type) {#type, on_##type##_message},
        MESSAGE_LIST(X) X(answer)
#undef X
    };
    const char *type = json_member_string(message, "type");
    json_t *call = json_object_get(message, "call");

    for (size_t i = 0; i < ARRAY_LENGTH(handlers); i++)
        if (strcmp(type, handlers[i].type) == 0)
            handlers[i].handle(from, message);
    if (call)
        cluster_send_to(from, "answer", json_pack("{sO}", "answers", call));
}

static bool is_due(const json_t *message) {
    return json_member_uint(message, "at") <= ledger_position();
}

static void drop_letter(uint32_t node) {
    struct letter *letter = inboxes[node];
    DL_DELETE(inboxes[node], letter);
    json_decref(letter->message);
    free(letter);
    if (!inboxes[node])
        rank_set_remove(&nodes_with_letters, node);
}

static void read_letters(void) {
    while (letters_tried_at != ledger_position()) {
        letters_tried_at = ledger_position();
        FOR_EACH_NODE(node, &nodes_with_letters) {
            while (inboxes[node] && is_due(inboxes[node]->message)) {
                handle(node, inboxes[node]->message);
                drop_letter(node);
            }
        }
    }
}

/* False for a mere heartbeat. */
static bool receive(json_t *message) {
    uint32_t from = (uint32_t)json_member_uint(message, "from");
    const char *type = json_member_string(message, "type");
    struct letter *letter;

    missed_heartbeats[from % MAX_NODES] = 0;
    if (!type || from >= cluster.n_nodes) {
        cluster_give_up("its link has sent something unreadable");
    } else if (strcmp(type, "heartbeat") == 0) {
        if (json_object_get(message, "asks"))
            cluster_send_to(from, "heartbeat", json_object());
        return false;
    } else if (strcmp(type, "lost") == 0) {
        struct error cause;
        json_t *node = json_object_get(message, "node");
        error_set(&cause, ERROR_PEER_LOST, "%s", json_member_string(message, "reason"));
        if (json_object_get(message, "at"))
            note_loss(node ? (uint32_t)json_integer_value(node) : NOBODY, &cause);
        else /* a link speaks for its daemon */
            lose_node(from, cause.message);
    } else if (!inboxes[from] && is_due(message)) {
        handle(from, message);
        read_letters();
    } else if ((letter = malloc(sizeof(*letter)))) {
        letter->message = json_incref(message);
        DL_APPEND(inboxes[from], letter);
        rank_set_add(&nodes_with_letters, from);
    } else {
        cluster_give_up("it has run out of memory");
    }
    return true;
}

static void flush(void) {
    flush_by_ns = 0;
    channel_flush(&channel);
    sd_event_source_set_io_events(io, EPOLLIN | (channel_unsent(&channel) ? EPOLLOUT : 0));
}

static int on_socket(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct line line;
    bool has_news = false;

    if (events & EPOLLOUT)
        flush();
    channel_receive(&channel);
    while (!loss && channel_take(&channel, &line)) {
        /* A link that is killed may leave half a line. */
        if (line.json || !channel.ended)
            has_news |= receive(line.json);
        line_clear(&line);
    }
    if (channel.ended) {
        error_set(&line.error, ERROR_PEER_LOST, "colld-link has gone");
        note_loss(NOBODY, &line.error);
    }
    if (!cluster_poll() && !has_news)
        loop_stay_idle();
    return 0;
}

static void check_watched_nodes(void) {
    node_set watched = {0}, asked = {0};

    rank_set_add(&watched, (cluster.self + cluster.n_nodes - 1) % cluster.n_nodes);
    for (const struct pending_call *call = calls; call; call = call->next)
        rank_set_add_all(&watched, &call->awaited);
    ledger_find_awaited(&watched);
    ballots_find_nodes(&watched);
    rank_set_remove(&watched, cluster.self);
    for (uint32_t node = 0; node < cluster.n_nodes; node++) {
        missed_heartbeats[node] = rank_set_has(&watched, node) ? missed_heartbeats[node] + 1 : 0;
        if (missed_heartbeats[node] > MOST_MISSED_HEARTBEATS)
            lose_node(node, "it has fallen silent");
        else if (missed_heartbeats[node] > 2)
            rank_set_add(&asked, node);
    }
    cluster_send(&asked, "heartbeat", json_pack("{sb}", "asks", true));
}

static int on_heartbeat(sd_event_source *source, uint64_t time, void *context) {
    cluster_send_to((cluster.self + 1) % cluster.n_nodes, "heartbeat", json_object());
    check_watched_nodes();
    sd_event_source_set_time(source, (now_ns() + HEARTBEAT_NS) / MICROSECOND);
    sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
    if (!cluster_poll())
        loop_stay_idle();
    return 0;
}

static void detach(void) {
    io = sd_event_source_disable_unref(io);
    heartbeat = sd_event_source_disable_unref(heartbeat);
    channel_close(&channel);
    flush_by_ns = 0;
    relay_close();
    FOR_EACH_NODE(node, &nodes_with_letters)
        while (inboxes[node])
            drop_letter(node);
    free(TAKE(inboxes));
}

static bool check_nodes(json_t *nodes, uint32_t self, struct error *error) {
    const char *own_name = node_name(0);
    json_t *node;
    size_t i;

    if (cluster.state != CLUSTER_ALONE)
        return error_set(error, ERROR_EXISTS, "node \"%s\" has a link already", own_name);
    json_array_foreach(nodes, i, node) {
        const char *name = json_member_string(node, "name");
        const char *version = json_member_string(node, "version");
        json_t *gpus = json_object_get(node, "gpus");
        if (!name || !version || !json_is_array(gpus) || json_array_size(gpus) > MAX_GPUS)
            return error_set(error, ERROR_INVALID, "entry %zu of \"nodes\" describes no node", i);
        if (strcmp(version, COLLD_VERSION) != 0)
            return error_set(error, ERROR_MISMATCH,
                             "node \"%s\" runs version %s, and node \"%s\" version " COLLD_VERSION,
                             name, version, own_name);
        if ((strcmp(name, own_name) == 0) != (i == self))
            return error_set(error, ERROR_INVALID,
                             "node \"%s\" must be in \"nodes\" once, at its \"position\"",
                             own_name);
    }
    return self < json_array_size(nodes) ||
           error_set(error, ERROR_INVALID, "\"position\" is not within \"nodes\"");
}

static bool watch_link(struct error *error) {
    int status = sd_event_add_io(event_loop, &io, channel.fd, EPOLLIN, on_socket, NULL);
    if (status >= 0)
        status = sd_event_add_time(event_loop, &heartbeat, CLOCK_MONOTONIC, 0,
                                   MILLISECOND / MICROSECOND, on_heartbeat, NULL);
    errno = -status;
    return status >= 0 || error_from_errno(error, "watch colld-link");
}

static void wake_link(void) {
    channel_queue_wakeup(&channel);
    flush_by_ns = 1;
}

bool cluster_attach(json_t *nodes, uint32_t self, struct fd_list *fds, struct error *error) {
    uint32_t n_nodes = (uint32_t)json_array_size(nodes);

    if (!check_nodes(nodes, self, error) || !relay_open(fds->fds[1], wake_link, error))
        return false;
    channel_init(&channel, fds->fds[0]);
    channel.is_trusted = true;
    fds->fds[0] = fds->fds[--fds->n];
    inboxes = calloc(n_nodes, sizeof(struct letter *));
    if (!(inboxes || error_no_memory(error)) || !watch_link(error)) {
        detach();
        return false;
    }
    error_free(TAKE(loss));
    json_decref(TAKE(former_nodes));
    json_decref(cluster.nodes);
    cluster = (struct cluster){CLUSTER_FORMING, n_nodes, self, json_incref(nodes)};
    memset(missed_heartbeats, 0, sizeof(missed_heartbeats));
    letters_tried_at = 0;
    refrains_forget();
    ledger_suspend();
    reunion_begin();
    return true;
}

static json_t *describe_nodes(void) {
    json_t *list = json_array(), *node;
    size_t i;

    json_array_foreach(cluster.nodes, i, node)
        json_array_append_new(list,
                              json_pack("{sO sO sO sb ss}", "name", json_object_get(node, "name"),
                                        "version", json_object_get(node, "version"), "gpus",
                                        json_object_get(node, "gpus"), "self", i == cluster.self,
                                        "state", loss && i != cluster.self ? "lost" : "up"));
    return list;
}

static void come_apart(void) {
    struct error cause = *loss;

    event_of_node("cluster_lost", "%s", cause.message);
    log_line(LOG_WARNING, "the cluster has come apart: %s", cause.message);
    /* Passed on first, or the others would blame this node for closing its link. */
    if (lost_node == cluster.self && cause.kind != ERROR_PEER_LOST)
        error_prefix(&cause, "node \"%s\" was lost: ", node_name(cluster.self));
    json_auto_t *described = error_to_json(&cause);
    cluster_send(NULL, "lost",
                 json_pack("{sO so*}", "reason", json_object_get(described, "message"), "node",
                           lost_node == NOBODY ? NULL : json_integer(lost_node)));
    channel_flush(&channel);
    detach();
    former_nodes = describe_nodes();

    ledger_suspend();
    reunion_part(loss, lost_node);
    ballots_abandon(loss);
    joints_drop_all(loss);
    become_alone();
    ledger_resume();
    while (calls)
        end_call(calls);
}

void cluster_leave(const struct error *cause) {
    note_loss(cluster.self, cause);
    cluster_poll();
}

bool cluster_poll(void) {
    if (cluster.state == CLUSTER_ALONE)
        return false;
    if (loss) {
        come_apart();
        return true;
    }
    read_letters();
    if (!flush_by_ns || (flush_by_ns > 1 && now_ns() < flush_by_ns))
        return false;
    flush();
    loop_expect_input();
    return false;
}

bool cluster_has_unsent(void) {
    return flush_by_ns;
}

json_t *cluster_to_json(void) {
    static const char *const states[] = {"alone", "forming", "joined"};
    json_auto_t *error = loss ? error_to_json(loss) : NULL;
    return json_pack("{ss so sO* so}", "state", states[cluster.state], "nodes",
                     former_nodes ? json_incref(former_nodes) : describe_nodes(), "error",
                     json_object_get(error, "message"), "clashes", reunion_clashes());
}
