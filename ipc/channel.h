/* JSON lines and their descriptors on a Unix stream socket, buffered in both directions. Nothing
 * here blocks. A blank line is no line: it only wakes the other side. */
#pragma once

#include <stddef.h>

#include "ipc/fd_list.h"
#include "protocol/error.h"

struct byte_queue {
    char *bytes;
    size_t capacity, head, tail;
};

struct channel {
    int fd;

    struct byte_queue in;
    size_t scanned;  /* bytes after in.head that hold no newline */
    bool discarding; /* the rest of a line that was too long */
    bool ended;
    bool is_trusted; /* so its lines may have any length */
    struct attachment *received;
    uint64_t bytes_taken;
    uint64_t lines_taken;

    struct byte_queue out;
    struct attachment *unsent;
    uint64_t bytes_sent;
    uint64_t lines_queued;
};

struct line {
    json_t *json; /* NULL if the line is unreadable, and then... */
    struct error error;
    struct fd_list fds;
};

void line_clear(struct line *line);

/* Takes over fd. */
void channel_init(struct channel *channel, int fd);
void channel_close(struct channel *channel);

/* Reads once, and says whether anything came. At the end of input, sets ended. */
bool channel_receive(struct channel *channel);

/* The descriptors that wait for their lines to be taken. */
size_t channel_count_fds(const struct channel *channel);
void channel_drop_fds(struct channel *channel); /* leaves those lines' lists incomplete */

/* Shuts the socket down and empties it, so that closing it closes nothing that was sent on it. */
void channel_shut_down(struct channel *channel);

bool channel_has_line(struct channel *channel);

/* Takes the next line, if there is one. The caller clears it. */
bool channel_take(struct channel *channel, struct line *line);

/* Queues the message, which it takes over, with duplicates of the descriptors. */
bool channel_queue(struct channel *channel, json_t *message, const int *fds, size_t n_fds);
void channel_queue_wakeup(struct channel *channel);

/* Queues whole lines as they are, without counting them. */
bool channel_queue_text(struct channel *channel, const char *text, size_t size);

/* Sends what the socket takes. False if the other side is gone. */
bool channel_flush(struct channel *channel);

static inline size_t channel_unsent(const struct channel *channel) {
    return channel->out.tail - channel->out.head;
}
