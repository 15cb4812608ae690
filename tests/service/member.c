#include "tests/service/member.h"

#include <assert.h>

enum {
    BUFFER_WORDS = 8192,
    MAX_MEMBERS = 8
};

struct member *member_with(struct wire *wire) {
    struct member *member = defer(free, calloc(1, sizeof *member));
    assert(member);
    member->wire = wire;
    member->group = "g";
    member->buffer = buffer_new(member->wire, BUFFER_WORDS * sizeof(int64_t));
    return member;
}

struct member *member_new(void) {
    return member_with(connection());
}

struct member *member_on(int node) {
    return member_with(connection_to(node));
}

static struct member *seat(struct member *member, int size, int rank, const char *options) {
    json_t *reply = call(member->wire, "group.join", "{'group': '%s', 'size': %d, 'rank': %d %s}",
                         member->group, size, rank, options);
    assert_result(reply, "{'rank': %d, 'size': %d}", rank, size);
    member->epoch = integer_at(reply, "result.epoch");
    return member;
}

struct member *join_as(const struct account *account, const char *group, int size, int rank,
                       const char *options) {
    struct member *member = member_with(connection_as(account));
    member->group = group;
    return seat(member, size, rank, options);
}

struct member *join_with(int size, int rank, const char *options) {
    return seat(member_new(), size, rank, options);
}

struct member *join_on(int node, const char *group, int size, int rank) {
    struct member *member = member_on(node);
    member->group = group;
    return seat(member, size, rank, "");
}

struct member *join(int size, int rank) {
    return join_with(size, rank, "");
}

void join_all(struct member **members, int size) {
    for (int rank = 0; rank < size; rank++)
        members[rank] = join(size, rank);
}

void leave(struct member *member) {
    assert_ok(call(member->wire, "group.leave", "{'group': '%s'}", member->group));
}

json_t *recover(struct member *member) {
    return call(member->wire, "group.recover", "{'group': '%s'}", member->group);
}

json_t *group_info(struct wire *wire) {
    return call(wire, "group.info", "{'group': 'g'}");
}

json_t *listed(struct wire *wire) {
    json_t *reply = call(wire, "group.list", "{}"), *groups = keep(json_array()), *group;
    assert_ok(reply);
    size_t index;
    json_array_foreach(json_at(reply, "result.groups"), index, group)
        if (!json_is_true(json_at(group, "built_in")))
            json_array_append(groups, group);
    return groups;
}

struct region region_new(struct member *member, size_t n_words, int64_t value) {
    assert(member->words_used + n_words <= BUFFER_WORDS);
    struct region region = {text("{'buffer': %" PRId64 ", 'offset': %zu}", member->buffer->id,
                                 member->words_used * sizeof(int64_t)),
                            (int64_t *)member->buffer->memory + member->words_used};
    member->words_used += n_words;
    for (size_t i = 0; i < n_words; i++)
        region.words[i] = value;
    return region;
}

struct region region_of(struct member *member, const char *json_array) {
    json_t *words = parse("%s", json_array), *word;
    struct region region = region_new(member, json_array_size(words), 0);
    size_t index;
    json_array_foreach(words, index, word)
        region.words[index] = json_integer_value(word);
    return region;
}

json_t *written_words(const int64_t *words, size_t n_words) {
    json_t *written = keep(json_array());
    while (n_words > 0 && words[n_words - 1] == POISON)
        n_words--;
    for (size_t i = 0; i < n_words; i++)
        json_array_append_new(written, json_integer(words[i]));
    return written;
}

struct request post_barrier(struct member *member) {
    return post(member->wire, "barrier", "{'group': '%s'}", member->group);
}

struct request post_sum(struct member *member, int64_t value) {
    struct region input = region_new(member, 1, value), output = region_new(member, 1, POISON);
    struct request request =
        post(member->wire, "all_reduce",
             "{'group': '%s', 'send': %s, 'recv': %s, 'count': 1, 'dtype': 'int64', 'op': 'sum'}",
             member->group, input.json, output.json);
    request.output = output.words;
    return request;
}

static struct request post_transfer(struct member *member, const char *method, int peer, int tag,
                                    int64_t value) {
    struct region region = region_new(member, 1, value);
    struct request request =
        post(member->wire, method,
             "{'group': '%s', '%s': %s, 'count': 1, 'dtype': 'int64', 'peer': %d, 'tag': %d}",
             member->group, method, region.json, peer, tag);
    request.output = region.words;
    return request;
}

struct request post_send(struct member *member, int peer, int tag, int64_t value) {
    return post_transfer(member, "send", peer, tag, value);
}

struct request post_recv(struct member *member, int peer, int tag) {
    return post_transfer(member, "recv", peer, tag, POISON);
}

struct request post_publish(struct member *member, const char *name, const char *words) {
    return post(member->wire, "value.publish",
                "{'group': '%s', 'name': '%s', 'send': %s, 'count': %zu, 'dtype': 'int64'}",
                member->group, name, region_of(member, words).json,
                json_array_size(parse("%s", words)));
}

json_t *publish(struct member *member, const char *name, const char *words) {
    return reply_to(post_publish(member, name, words));
}

struct request post_fetch(struct member *member, const char *values, const char *options) {
    struct region output = region_new(member, FETCH_ROOM, POISON);
    struct request request =
        post(member->wire, "value.fetch",
             "{'group': '%s', 'values': %s, 'recv': %s, 'capacity': %zu %s}", member->group, values,
             output.json, FETCH_ROOM * sizeof(int64_t), options);
    request.output = output.words;
    return request;
}

void assert_fetches(struct request fetch, const char *words) {
    assert_ok(reply_to(fetch));
    assert_written(fetch.output, FETCH_ROOM, words);
}

void assert_all_pair(struct member **members, int size) {
    struct request sums[MAX_MEMBERS];
    assert(size <= MAX_MEMBERS);
    for (int rank = 0; rank < size; rank++)
        sums[rank] = post_sum(members[rank], INT64_C(1) << rank);
    for (int rank = 0; rank < size; rank++)
        assert_delivers(sums[rank], (INT64_C(1) << size) - 1);
}
