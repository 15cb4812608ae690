#include "ipc/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "protocol/plain_json.h"

#define DECODING (JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL)
#define MIN_ROOM (4 * KiB)
#define KEPT_CAPACITY (256 * KiB) /* an idle channel gives back anything larger */

/* Descriptors, and the bytes of the stream that they travel with. */
struct attachment {
    struct attachment *prev, *next;
    uint64_t start, end;
    struct fd_list list;
};

union control {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(MAX_LINE_FDS * sizeof(int))];
};

/* Moves over as many as fit, and closes the rest. */
static void fd_list_join(struct fd_list *list, struct fd_list *more) {
    size_t n = MIN(more->n, MAX_LINE_FDS - list->n);
    memcpy(list->fds + list->n, more->fds, n * sizeof(int));
    list->n += n;
    more->n -= n;
    memmove(more->fds, more->fds + n, more->n * sizeof(int));
    list->incomplete |= more->incomplete || more->n;
    fd_list_close(more);
}

void line_clear(struct line *line) {
    json_decref(TAKE(line->json));
    fd_list_close(&line->fds);
}

static void attachment_drop(struct attachment **list) {
    struct attachment *first = *list;
    DL_DELETE(*list, first);
    fd_list_close(&first->list);
    free(first);
}

static bool queue_reserve(struct byte_queue *queue, size_t room) {
    if (queue->capacity - queue->tail >= room)
        return true;
    size_t used = queue->tail - queue->head;
    /* Moving no more than was consumed keeps the cost linear. */
    if (queue->head && queue->head >= used) {
        memmove(queue->bytes, queue->bytes + queue->head, used);
        queue->head = 0;
        queue->tail = used;
        if (queue->capacity - used >= room)
            return true;
    }
    size_t capacity = MAX(2 * queue->capacity, queue->tail + room);
    char *bytes = realloc(queue->bytes, capacity);
    if (!bytes)
        return false;
    queue->bytes = bytes;
    queue->capacity = capacity;
    return true;
}

static int queue_append(const char *bytes, size_t size, void *context) {
    struct byte_queue *queue = context;
    if (!queue_reserve(queue, size))
        return -1;
    memcpy(queue->bytes + queue->tail, bytes, size);
    queue->tail += size;
    return 0;
}

static void queue_consume(struct byte_queue *queue, size_t size) {
    queue->head += size;
    if (queue->head < queue->tail)
        return;
    queue->head = queue->tail = 0;
    if (queue->capacity > KEPT_CAPACITY) {
        free(queue->bytes);
        *queue = (struct byte_queue){0};
    }
}

void channel_init(struct channel *channel, int fd) {
    *channel = (struct channel){.fd = fd};
}

void channel_close(struct channel *channel) {
    if (channel->fd >= 0)
        close(channel->fd);
    free(channel->in.bytes);
    free(channel->out.bytes);
    while (channel->received)
        attachment_drop(&channel->received);
    while (channel->unsent)
        attachment_drop(&channel->unsent);
    *channel = (struct channel){.fd = -1, .ended = true};
}

/* The kernel ends a read with the bytes that descriptors came with, so they belong to the line that
 * holds its last byte. */
static void keep_descriptors(struct channel *channel, struct msghdr *message) {
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    struct fd_list list = {.incomplete = message->msg_flags & MSG_CTRUNC};
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        list.n = MIN((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), MAX_LINE_FDS);
        memcpy(list.fds, CMSG_DATA(header), list.n * sizeof(int));
    }

    /* Descriptors for an unfinished line pile up in one list, which is bounded. */
    struct attachment *last = channel->received ? channel->received->prev : NULL;
    const char *unread = channel->in.bytes + channel->in.head;
    size_t n_unread = channel->in.tail - channel->in.head;
    size_t since = channel->received ? last->end - 1 - channel->bytes_taken : 0;
    if (!channel->received || memchr(unread + since, '\n', n_unread - 1 - since)) {
        last = calloc(1, sizeof(*last));
        if (!last) {
            fd_list_close(&list);
            return;
        }
        DL_APPEND(channel->received, last);
    }
    last->end = channel->bytes_taken + n_unread;
    fd_list_join(&last->list, &list);
}

bool channel_receive(struct channel *channel) {
    struct byte_queue *in = &channel->in;
    if (channel->ended || !queue_reserve(in, MIN_ROOM)) {
        channel->ended = true;
        return false;
    }
    union control control;
    struct iovec room = {in->bytes + in->tail, in->capacity - in->tail};
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t size = recvmsg(channel->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size <= 0) {
        channel->ended = size == 0 || (errno != EAGAIN && errno != EINTR);
        return false;
    }
    in->tail += (size_t)size;
    if (message.msg_controllen || message.msg_flags & MSG_CTRUNC)
        keep_descriptors(channel, &message);
    return true;
}

size_t channel_count_fds(const struct channel *channel) {
    size_t n = 0;
    for (const struct attachment *each = channel->received; each; each = each->next)
        n += each->list.n;
    return n;
}

void channel_drop_fds(struct channel *channel) {
    for (struct attachment *each = channel->received; each; each = each->next) {
        fd_list_close(&each->list);
        each->list.incomplete = true;
    }
}

void channel_shut_down(struct channel *channel) {
    shutdown(channel->fd, SHUT_RDWR);
    while (channel_receive(channel))
        channel_drop_fds(channel);
}

static void consume(struct channel *channel, size_t size, struct fd_list *fds) {
    queue_consume(&channel->in, size);
    channel->scanned = 0;
    channel->bytes_taken += size;
    while (channel->received && channel->received->end <= channel->bytes_taken) {
        if (fds) {
            *fds = channel->received->list;
            channel->received->list.n = 0;
        }
        attachment_drop(&channel->received);
    }
}

static bool is_blank(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (text[i] != ' ' && text[i] != '\t' && text[i] != '\r' && text[i] != '\n')
            return false;
    return true;
}

/* The length of the next line with its newline, or of as much as shows it to be too long; or 0. */
static size_t find_line(struct channel *channel) {
    for (size_t unread; (unread = channel->in.tail - channel->in.head);) {
        const char *text = channel->in.bytes + channel->in.head;
        const char *newline = memchr(text + channel->scanned, '\n', unread - channel->scanned);
        size_t length = newline ? (size_t)(newline - text) + 1 : unread;

        channel->scanned = newline ? length - 1 : length;
        if (channel->discarding)
            channel->discarding = !newline;
        else if (!newline && !channel->ended &&
                 (channel->is_trusted || length <= MAX_LINE_BYTES + 1))
            return 0;
        else if (!is_blank(text, length))
            return length;
        consume(channel, length, NULL);
    }
    return 0;
}

bool channel_has_line(struct channel *channel) {
    return find_line(channel) > 0;
}

bool channel_take(struct channel *channel, struct line *line) {
    size_t length = find_line(channel);
    if (!length)
        return false;

    const char *text = channel->in.bytes + channel->in.head;
    bool whole = text[length - 1] == '\n';
    size_t text_length = length - whole;
    text_length -= text[text_length - 1] == '\r';
    json_error_t problem;
    line->json = NULL;
    errno = 0;
    if (text_length > MAX_LINE_BYTES && !channel->is_trusted) {
        error_set(&line->error, ERROR_LIMIT, "the line is longer than %d MiB",
                  (int)(MAX_LINE_BYTES / MiB));
        line->error.code = RPC_INVALID_REQUEST;
        channel->discarding = !whole;
    } else if (!(line->json = plain_json_read(text, length)) &&
               !(line->json = json_loadb(text, length, DECODING, &problem))) {
        error_set(&line->error, ERROR_INVALID, "the line is not JSON: %s at byte %d", problem.text,
                  problem.position);
        line->error.code = RPC_PARSE_ERROR;
        if (errno == ENOMEM) /* which jansson mostly reports as bad syntax */
            error_no_memory(&line->error);
    }
    line->fds.n = 0;
    line->fds.incomplete = false;
    consume(channel, length, &line->fds);
    channel->lines_taken++;
    return true;
}

static bool attach(struct channel *channel, size_t start, const int *fds, size_t n_fds) {
    struct attachment *attachment = n_fds <= MAX_LINE_FDS ? calloc(1, sizeof(*attachment)) : NULL;
    if (!attachment)
        return false;
    attachment->start = channel->bytes_sent + start;
    attachment->end = channel->bytes_sent + channel_unsent(channel);
    for (size_t i = 0; i < n_fds; i++) {
        int copy = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
        if (copy < 0) {
            fd_list_close(&attachment->list);
            free(attachment);
            return false;
        }
        attachment->list.fds[attachment->list.n++] = copy;
    }
    DL_APPEND(channel->unsent, attachment);
    return true;
}

bool channel_queue(struct channel *channel, json_t *message, const int *fds, size_t n_fds) {
    size_t start = channel_unsent(channel);
    bool queued = json_dump_callback(message, queue_append, &channel->out, JSON_COMPACT) == 0 &&
                  queue_append("\n", 1, &channel->out) == 0 &&
                  (!n_fds || attach(channel, start, fds, n_fds));
    json_decref(message);
    if (queued)
        channel->lines_queued++;
    else
        channel->out.tail = channel->out.head + start;
    return queued;
}

void channel_queue_wakeup(struct channel *channel) {
    if (!channel_unsent(channel))
        queue_append("\n", 1, &channel->out);
}

bool channel_queue_text(struct channel *channel, const char *text, size_t size) {
    return queue_append(text, size, &channel->out) == 0;
}

bool channel_flush(struct channel *channel) {
    while (channel_unsent(channel)) {
        struct attachment *next = channel->unsent;
        bool with_fds = next && next->start == channel->bytes_sent;
        struct iovec bytes = {channel->out.bytes + channel->out.head, channel_unsent(channel)};
        struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
        union control control;

        if (next)
            bytes.iov_len = (with_fds ? next->end : next->start) - channel->bytes_sent;
        if (with_fds) {
            size_t size = next->list.n * sizeof(int);
            memset(&control, 0, sizeof(control));
            message.msg_control = &control;
            message.msg_controllen = CMSG_SPACE(size);
            struct cmsghdr *header = CMSG_FIRSTHDR(&message);
            *header = (struct cmsghdr){
                .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
            memcpy(CMSG_DATA(header), next->list.fds, size);
        }
        ssize_t sent = sendmsg(channel->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR;
        if (with_fds)
            attachment_drop(&channel->unsent);
        channel->bytes_sent += (size_t)sent;
        queue_consume(&channel->out, (size_t)sent);
    }
    return true;
}
