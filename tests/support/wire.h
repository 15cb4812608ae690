/* A client of the bare socket that shares no code with the product.
 *
 * Nothing here asserts, so rank processes can use it too. A call that gets no reply says why on
 * stderr and returns NULL, and every accessor accepts NULL. Formats are those of json_pack(), with
 * NULL for no parameters. The caller owns the replies that it is given. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

struct wire {
    int fd;
    int timeout_ms; /* for each reply; 10 s unless changed */
    bool closed;    /* by the daemon */
    int64_t last_id;
    json_t *early; /* replies that arrived while another was awaited */
    char *input;
    size_t n_input;
};

struct wire *wire_connect(const char *path);
struct wire *wire_new(int fd); /* takes over a connected socket */
void wire_close(struct wire *wire);

/* Sends the bytes as they are, with the descriptors on the first of them. */
bool wire_send_bytes(struct wire *wire, const void *bytes, size_t size, const int *fds,
                     size_t n_fds);

/* Send a request and return its id, or -1. The first form takes params over. */
int64_t wire_send_json(struct wire *wire, const char *method, json_t *params, const int *fds,
                       size_t n_fds);
int64_t wire_send(struct wire *wire, const char *method, const char *format, ...);

/* The next line, whatever it answers, or silently NULL if none comes in time. */
json_t *wire_next(struct wire *wire, int timeout_ms);

/* The whole reply to one request. Others are kept for later. */
json_t *wire_reply(struct wire *wire, int64_t id);

/* Sends a request and returns its whole reply. */
json_t *wire_call(struct wire *wire, const char *method, const char *format, ...);

/* "ok" for a result, an error's data.kind, or "no reply". Lives as long as the reply. */
const char *reply_kind(const json_t *reply);
const char *reply_message(const json_t *reply);

/* Follow a path such as "result.gpus.0.pid". A missing member is NULL, -1 or "". */
json_t *json_at(const json_t *json, const char *path);
int64_t integer_at(const json_t *json, const char *path);
const char *string_at(const json_t *json, const char *path);

/* A zeroed memfd that is sealed against shrinking, or -1. It is mapped unless memory is NULL. */
int sealed_memfd(size_t size, void **memory);

/* Registers new host memory, which the caller unmaps. Returns the buffer, or -1. */
int64_t wire_host_buffer(struct wire *wire, size_t size, void **memory);
