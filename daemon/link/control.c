#include "daemon/link/control.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <utlist.h>

#include "daemon/link/link.h"

/* Either direction leaves the other its turn, and a message stays far below what MPI can count. */
#define MOST_BYTES_AT_ONCE (256 * KiB)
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

/* What colld has written and this link has not passed on, and the last address among the rest. */
static struct message unread, address;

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

static void draft(long node, int tag, const char *line, size_t size) {
    if (node < 0 || node >= this_link.n_nodes)
        link_fail("node \"%s\" has a line for node %ld of %d", this_link.name, node,
                  this_link.n_nodes);
    if (!draft_for[node])
        draft_for[node] = message_new(&drafts, (int)node, tag);
    if (tag == TAG_WORK)
        draft_for[node]->tag = tag;
    memcpy(message_extend(draft_for[node], size), line, size);
}

static void draft_for_all(int tag, const char *line, size_t size) {
    for (int other = 0; other < this_link.n_nodes; other++)
        if (other != this_link.node)
            draft(other, tag, line, size);
}

/* The line has its newline. */
static void take_line(const char *line, size_t size) {
    if (*line == LINK_WORK || *line == LINK_HEARTBEAT) {
        address.size = 0;
        memcpy(message_extend(&address, size), line, size);
        address.text[size - 1] = '\0';
    } else if (*line == '{' && address.size) {
        int tag = *address.text == LINK_WORK ? TAG_WORK : TAG_HEARTBEATS;
        char *next = address.text + 1;
        if (!*next)
            draft_for_all(tag, line, size);
        while (*next == ' ')
            draft(strtol(next + 1, &next, 10), tag, line, size);
        address.size = 0;
    } else if (*line != '\n') {
        link_fail("cannot pass on a line of node \"%s\": it has no address", this_link.name);
    }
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
    size_t n_old = unread.size; /* which hold no newline */
    char *room = message_extend(&unread, MOST_BYTES_AT_ONCE), *line = unread.text;
    ssize_t n_new = recv(this_link.daemon.fd, room, MOST_BYTES_AT_ONCE, MSG_DONTWAIT);

    if (n_new == 0 || (n_new < 0 && errno != EAGAIN && errno != EINTR))
        this_link.daemon.ended = true;
    unread.size = n_old + (size_t)MAX(n_new, 0);
    char *end = unread.text + unread.size;
    for (char *newline; (newline = memchr(room, '\n', (size_t)(end - room)));
         line = room = newline + 1)
        take_line(line, (size_t)(newline + 1 - line));
    unread.size = (size_t)(end - line);
    if (line != unread.text)
        memmove(unread.text, line, unread.size);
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
    char line[256];
    int size = snprintf(line, sizeof(line), "{\"type\":\"lost\",\"from\":%d,\"reason\":\"%s\"}\n",
                        this_link.node, reason);

    draft_for_all(TAG_WORK, line, (size_t)size);
    channel_queue_text(&this_link.daemon, line, (size_t)size);
}
