#include "daemon/link/control.h"

#include <string.h>
#include <utlist.h>

#include "daemon/link/link.h"

/* Either direction leaves the other its turn, and a message stays far below what MPI can count. */
#define MOST_READS_AT_ONCE 64
#define MOST_MESSAGES_AT_ONCE 64

/* Receiving with any tag keeps both kinds in one order. */
enum {
    TAG_HEARTBEATS,
    TAG_WORK
};

/* Whole lines for one node, or from one. */
struct message {
    struct message *prev, *next;
    MPI_Request request;
    int node, tag;
    size_t size, capacity;
    char *text;
};

static struct message **draft_for; /* by node */
static struct message *drafts, *sending, *receiving;

/* By node: whether its next message must wait for one that is still arriving. */
static bool *is_held_up;

static struct message *message_new(struct message **list, int node, int tag) {
    struct message *message = link_require(malloc(sizeof(*message)));
    *message = (struct message){.node = node, .tag = tag};
    DL_APPEND(*list, message);
    return message;
}

static void message_free(struct message **list, struct message *message) {
    DL_DELETE(*list, message);
    free(message->text);
    free(message);
}

static char *message_extend(struct message *message, size_t size) {
    message->size += size;
    if (message->size > message->capacity) {
        message->capacity = MAX(message->size, 2 * message->capacity);
        message->text = link_require(realloc(message->text, message->capacity));
    }
    return message->text + message->size - size;
}

static bool message_is_through(struct message *message) {
    int is_through;
    MPI_Test(&message->request, &is_through, MPI_STATUS_IGNORE);
    return is_through;
}

void control_start(void) {
    draft_for = link_require(calloc((size_t)this_link.n_nodes, sizeof(*draft_for)));
    is_held_up = link_require(calloc((size_t)this_link.n_nodes, sizeof(*is_held_up)));
}

static void draft(json_int_t node, int tag, const char *text, size_t length) {
    if (node < 0 || node >= this_link.n_nodes)
        link_fail("node \"%s\" has a line for node %lld of %d", this_link.name, node,
                  this_link.n_nodes);
    if (!draft_for[node])
        draft_for[node] = message_new(&drafts, (int)node, tag);
    if (tag == TAG_WORK)
        draft_for[node]->tag = tag;
    char *end = mempcpy(message_extend(draft_for[node], length + 1), text, length);
    *end = '\n';
}

static void address(json_t *line) {
    const char *type = json_string_value(json_object_get(line, "type"));
    int tag = type && strcmp(type, "heartbeat") == 0 ? TAG_HEARTBEATS : TAG_WORK;
    json_auto_t *to = json_incref(json_object_get(line, "to"));
    json_t *node;
    size_t i;

    json_object_del(line, "to");
    json_object_set_new(line, "from", link_require(json_integer(this_link.node)));
    AUTO_FREE char *text = link_require(json_dumps(line, JSON_COMPACT));
    size_t length = strlen(text);
    json_array_foreach(to, i, node)
        draft(json_is_integer(node) ? json_integer_value(node) : -1, tag, text, length);
    for (int other = 0; !to && other < this_link.n_nodes; other++)
        if (other != this_link.node)
            draft(other, tag, text, length);
}

static bool send_drafts(void) {
    struct message *message;
    bool is_work = false;

    DL_FOREACH(drafts, message) {
        /* Counted first, so that whoever has seen its effect also sees it counted. */
        this_link.board->control_messages++;
        this_link.board->control_bytes += message->size;
        MPI_Isend(message->text, (int)message->size, MPI_BYTE, message->node, message->tag,
                  this_link.control, &message->request);
        draft_for[message->node] = NULL;
        is_work |= message->tag == TAG_WORK;
    }
    DL_CONCAT(sending, drafts);
    drafts = NULL;
    return is_work;
}

static void read_lines(void) {
    struct line line;

    for (int n = 0; n < MOST_READS_AT_ONCE && channel_receive(&this_link.daemon); n++)
        while (channel_take(&this_link.daemon, &line)) {
            if (!json_is_object(line.json))
                link_fail("cannot pass on a line of node \"%s\": %s", this_link.name,
                          line.json ? "it is not an object" : line.error.message);
            address(line.json);
            line_clear(&line);
        }
}

static void forget_sent(void) {
    struct message *message, *next;

    DL_FOREACH_SAFE(sending, message, next)
        if (message_is_through(message))
            message_free(&sending, message);
}

/* A probe looks before it reads the network, so only a second miss means that nothing has come. */
static void start_receiving(void) {
    for (int n = 0, n_misses = 0; n < MOST_MESSAGES_AT_ONCE && n_misses < (n ? 1 : 2);) {
        MPI_Message match;
        MPI_Status status;
        int found, size;

        MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, this_link.control, &found, &match, &status);
        if (!found) {
            n_misses++;
            continue;
        }
        MPI_Get_count(&status, MPI_BYTE, &size);
        struct message *message = message_new(&receiving, status.MPI_SOURCE, status.MPI_TAG);
        MPI_Imrecv(message_extend(message, (size_t)size), size, MPI_BYTE, &match,
                   &message->request);
        n++;
    }
}

static bool deliver_received(void) {
    struct message *message, *next;
    bool is_work = false;

    DL_FOREACH_SAFE(receiving, message, next) {
        if (is_held_up[message->node] || !message_is_through(message)) {
            is_held_up[message->node] = true;
            continue;
        }
        if (!channel_queue_text(&this_link.daemon, message->text, message->size))
            link_require(NULL);
        is_work |= message->tag == TAG_WORK;
        message_free(&receiving, message);
    }
    DL_FOREACH(receiving, message)
        is_held_up[message->node] = false;
    return is_work;
}

bool control_poll(void) {
    read_lines();
    bool is_work = send_drafts();
    forget_sent();
    start_receiving();
    is_work |= deliver_received();
    /* That colld has gone is learnt by reading, after its last lines. */
    channel_flush(&this_link.daemon);
    return is_work;
}

bool control_is_busy(void) {
    return sending || receiving;
}

void control_announce_loss(const char *reason) {
    json_t *line =
        json_pack("{ss si ss}", "type", "lost", "node", this_link.node, "reason", reason);
    address(link_require(line));
    send_drafts();
    channel_queue(&this_link.daemon, line, NULL, 0);
}
