/* A client's socket, and what belongs to it: seats, buffers, a ring and unfinished calls. Closing
 * it gives those up; the object stays until nothing refers to it. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/groups/member.h"
#include "daemon/run/buffer.h"

#define MOST_UNREAD_REPLY_BYTES (8 * MiB)

struct registration {
    uint64_t id;
    struct buffer *buffer;
    uint64_t origin; /* where it lies in an address space of the connection's buffers */
    UT_hash_handle hh;
};

/* Below this, that space has room for things other than buffers. */
#define FIRST_BUFFER_ORIGIN (UINT64_C(1) << 33)

struct connection {
    unsigned refs;
    uint64_t id, opened_ns;
    struct channel channel;
    sd_event_source *source;  /* NULL once it is closed */
    sd_event_source *process; /* that connected, if it is visible from here */
    struct holder holder;
    struct charge charge;
    struct charge waiting_fds; /* of lines that have not been served */
    struct registration *registrations;
    struct registration *recent[8]; /* a cache, by id */
    uint64_t last_buffer_id, next_origin;
    gpu_set cards;
    struct ring *ring;
    struct event_wait *event_wait;
    struct reply *eviction; /* to the request that it be closed */

    struct call *calls;
    uint32_t n_operations; /* unfinished */
    uint32_t n_unanswered;
    size_t n_batched_bytes; /* of replies that wait for the rest of their batches */
    unsigned n_pauses;
    struct {
        json_t *requests; /* the batch that is being served, or NULL */
        size_t next;
        struct reply_batch *replies;
    } batch;
    bool is_stalled;         /* it has input that waits for room */
    uint64_t rests_until_ns; /* after a turn that has held the others up */
    unsigned n_turns_unflushed;
    bool needs_attention;
    struct connection *prev, *next, *attention_next;
};

void connection_open(sd_event *event, int fd);
void connection_turn_away(int fd, const struct error *error); /* says why, and closes it */
void connection_close(struct connection *connection, const char *how);
struct connection *connection_ref(struct connection *connection);
void connection_unref(struct connection *connection);

/* Queues a message, which it takes over. fd is -1 or a descriptor to send along. */
void connection_send(struct connection *connection, json_t *message, int fd);

/* Has connections_attend look at it. */
void connection_touch(struct connection *connection);

/* Nothing more of its input takes effect until it is resumed. Each pause holds a reference. */
void connection_pause(struct connection *connection);
void connection_resume(struct connection *connection);

/* Whether it is paused, or has as many unfinished operations or unread replies as it may. */
bool connection_is_full(const struct connection *connection);

struct registration *connection_find_buffer(struct connection *connection, uint64_t id,
                                            struct error *error);

/* Takes over the reference. Returns the id, or 0. */
uint64_t connection_add_buffer(struct connection *connection, struct buffer *buffer,
                               struct error *error);

/* Hands the reference back. */
struct buffer *connection_remove_buffer(struct connection *connection,
                                        struct registration *registration);

/* Sends what is queued, serves input that has room again, and closes those that are done. */
bool connections_attend(void);

bool connections_need_attention(void);

/* Closes, now, those whose clients are gone: a request must not find a dead client in its seat. */
void connections_close_dead(const struct connection *except);

void connections_stop_reading(void);
void connections_close_all(void);
unsigned connections_count(void);
struct connection *connections_first(void); /* of the open ones, which `next` links */
