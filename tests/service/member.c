#include "tests/service/member.h"

#include <assert.h>

enum {
    BUFFER_WORDS = 8192,
    MAX_MEMBERS = 8
};

struct member *member_new(void) {
    struct member *member = defer(free, calloc(1, sizeof *member));
    assert(member);
    member->wire = connection();
    member->buffer = buffer_new(member->wire, BUFFER_WORDS * sizeof(int64_t));
    return member;
}

struct member *join_with(int size, int rank, const char *options) {
    struct member *member = member_new();
    json_t *reply = call(member->wire, "group.join", "{'group': 'g', 'size': %d, 'rank': %d %s}",
                         size, rank, options);
    assert_result(reply, "{'rank': %d, 'size': %d}", rank, size);
    member->epoch = integer_at(reply, "result.epoch");
    return member;
}

struct member *join(int size, int rank) {
    return join_with(size, rank, "");
}

void join_all(struct member **members, int size) {
    for (int rank = 0; rank < size; rank++)
        members[rank] = join(size, rank);
}

void leave(struct member *member) {
    assert_ok(call(member->wire, "group.leave", "{'group': 'g'}"));
}

json_t *recover(struct member *member) {
    return call(member->wire, "group.recover", "{'group': 'g'}");
}

json_t *group_info(struct wire *wire) {
    return call(wire, "group.info", "{'group': 'g'}");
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
    return post(member->wire, "barrier", "{'group': 'g'}");
}

struct request post_sum(struct member *member, int64_t value) {
    struct region input = region_new(member, 1, value), output = region_new(member, 1, POISON);
    struct request request =
        post(member->wire, "all_reduce",
             "{'group': 'g', 'send': %s, 'recv': %s, 'count': 1, 'dtype': 'int64', 'op': 'sum'}",
             input.json, output.json);
    request.output = output.words;
    return request;
}

static struct request post_transfer(struct member *member, const char *method, int peer, int tag,
                                    int64_t value) {
    struct region region = region_new(member, 1, value);
    struct request request =
        post(member->wire, method,
             "{'group': 'g', '%s': %s, 'count': 1, 'dtype': 'int64', 'peer': %d, 'tag': %d}",
             method, region.json, peer, tag);
    request.output = region.words;
    return request;
}

struct request post_send(struct member *member, int peer, int tag, int64_t value) {
    return post_transfer(member, "send", peer, tag, value);
}

struct request post_recv(struct member *member, int peer, int tag) {
    return post_transfer(member, "recv", peer, tag, POISON);
}

void assert_all_pair(struct member **members, int size) {
    struct request sums[MAX_MEMBERS];
    assert(size <= MAX_MEMBERS);
    for (int rank = 0; rank < size; rank++)
        sums[rank] = post_sum(members[rank], INT64_C(1) << rank);
    for (int rank = 0; rank < size; rank++)
        assert_delivers(sums[rank], (INT64_C(1) << size) - 1);
}
