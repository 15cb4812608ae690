/* A client with some registered memory, and the few operations that cases about groups need. They
 * move int64 words, and concern the group "g" unless the member has joined another. */
#pragma once

#include "tests/service/expect.h"

#define POISON INT64_C(-777) /* an output that nothing has written */

struct member {
    struct wire *wire;
    const char *group;
    struct buffer *buffer;
    size_t words_used;
    int64_t epoch; /* that of its join */
};

struct member *member_new(void);
struct member *member_on(int node);
struct member *member_with(struct wire *wire);

/* A new member in that seat. options is more of the join's parameters, each led by a comma. */
struct member *join_with(int size, int rank, const char *options);
struct member *join(int size, int rank);
struct member *join_on(int node, const char *group, int size, int rank);
struct member *join_as(const struct account *account, const char *group, int size, int rank,
                       const char *options);
void join_all(struct member **members, int size);
void leave(struct member *member);

json_t *recover(struct member *member);
json_t *group_info(struct wire *wire);

/* The groups in group.list, without the built-in one. */
json_t *listed(struct wire *wire);

/* Words of the member's buffer that no earlier operation has used. */
struct region {
    const char *json;
    int64_t *words;
};
struct region region_new(struct member *member, size_t n_words, int64_t value);
struct region region_of(struct member *member, const char *json_array);

/* Of the n_words, the first are those of the JSON array and the rest are still poisoned. */
#define assert_written(words, n_words, json_array) \
    assert_matches(written_words((words), (n_words)), "%s", (json_array))
json_t *written_words(const int64_t *words, size_t n_words);

struct request post_barrier(struct member *member);
struct request post_sum(struct member *member, int64_t value);
struct request post_send(struct member *member, int peer, int tag, int64_t value);
struct request post_recv(struct member *member, int peer, int tag);

enum {
    FETCH_ROOM = 8 /* words of a fetch's output */
};

/* words and values are JSON arrays. options is more parameters, each led by a comma. */
struct request post_publish(struct member *member, const char *name, const char *words);
json_t *publish(struct member *member, const char *name, const char *words);
struct request post_fetch(struct member *member, const char *values, const char *options);
void assert_fetches(struct request fetch, const char *words);

/* The operation succeeds with this output. */
#define assert_delivers(operation, value)            \
    do {                                             \
        struct request delivery = (operation);       \
        assert_ok(reply_to(delivery));               \
        assert_int_equal(*delivery.output, (value)); \
    } while (0)

/* The members, which are the whole group, complete a sum together. */
void assert_all_pair(struct member **members, int size);
