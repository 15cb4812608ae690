/* Every collective over the bare socket, by worked examples among three ranks. The suites that use
 * libcollclient cover types, sizes and kinds of memory. */
#include "tests/service/member.h"

enum {
    SIZE = 3,
    ROOM = 12 /* words of each output */
};

/* What one rank says and gets. The arrays are JSON; NULL leaves the parameter out. */
struct side {
    const char *params, *send, *recv, *send_rows, *recv_rows;
};

struct example {
    const char *method, *params, *result;
    struct side sides[SIZE];
};

#define GATHERED "[1, 2, 10, 20, 100, 200]"
#define SPARSE "'height': 9, 'width': 2, 'capacity': 6"

static const struct example examples[] = {
    {"all_reduce",
     "'count': 2, 'op': 'avg'",
     "{}",
     {{"", "[1, -1]", "[3, -3]"}, {"", "[4, -4]", "[3, -3]"}, {"", "[6, -6]", "[3, -3]"}}},
    {"all_reduce",
     "'count': 1, 'op': 'sum'",
     "{}",
     {{", 'scale': 2", "[1]", "[312]"}, {"", "[10]", "[312]"}, {", 'scale': 3", "[100]", "[312]"}}},
    {"reduce",
     "'count': 2, 'op': 'max', 'root': 1",
     "{}",
     {{"", "[9, -5]"}, {"", "[2, -7]", "[9, -3]"}, {"", "[4, -3]"}}},
    {"reduce_scatter",
     "'count': 1, 'op': 'prod'",
     "{}",
     {{"", "[1, 2, 3]", "[28]"}, {"", "[4, 5, 6]", "[80]"}, {"", "[7, 8, 9]", "[162]"}}},
    {"broadcast",
     "'count': 2, 'root': 2",
     "{}",
     {{"", NULL, "[5, 6]"}, {"", NULL, "[5, 6]"}, {"", "[5, 6]", "[5, 6]"}}},
    {"scatter",
     "'count': 2, 'root': 1",
     "{}",
     {{"", NULL, "[1, 2]"}, {"", GATHERED, "[10, 20]"}, {"", NULL, "[100, 200]"}}},
    {"gather",
     "'count': 2, 'root': 2",
     "{}",
     {{"", "[1, 2]"}, {"", "[10, 20]"}, {"", "[100, 200]", GATHERED}}},
    {"all_gather",
     "'count': 2",
     "{}",
     {{"", "[1, 2]", GATHERED}, {"", "[10, 20]", GATHERED}, {"", "[100, 200]", GATHERED}}},
    {"all_to_all",
     "'count': 1",
     "{}",
     {{"", "[1, 2, 3]", "[1, 4, 7]"},
      {"", "[4, 5, 6]", "[2, 5, 8]"},
      {"", "[7, 8, 9]", "[3, 6, 9]"}}},
    {"all_gather_v",
     "'capacity': 5",
     "{'counts': [1, 0, 2]}",
     {{", 'count': 1", "[1]", "[1, 2, 3]"},
      {", 'count': 0", NULL, "[1, 2, 3]"},
      {", 'count': 2", "[2, 3]", "[1, 2, 3]"}}},
    {"gather_v",
     "'root': 1",
     "{'counts': [2, 0, 1]}",
     {{", 'count': 2", "[1, 2]"},
      {", 'count': 0, 'capacity': 3", NULL, "[1, 2, 3]"},
      {", 'count': 1", "[3]"}}},
    {"scatter_v",
     "'root': 0",
     "{}",
     {{", 'count': 0, 'counts': [0, 1, 2]", "[1, 2, 3]"},
      {", 'count': 1", NULL, "[1]"},
      {", 'count': 2", NULL, "[2, 3]"}}},
    {"reduce_scatter_v",
     "'counts': [2, 0, 1], 'op': 'min'",
     "{}",
     {{"", "[1, 8, 9]", "[1, 2]"}, {"", "[7, 2, 9]", "[]"}, {"", "[7, 8, 3]", "[3]"}}},
    {"all_to_all_v",
     "'timeout_ms': 60000",
     "{}",
     {{", 'send_counts': [1, 0, 2], 'recv_counts': [1, 1, 0]", "[1, 2, 3]", "[1, 4]"},
      {", 'send_counts': [1, 0, 1], 'recv_counts': [0, 0, 0]", "[4, 5]"},
      {", 'send_counts': [0, 0, 0], 'recv_counts': [2, 1, 0]", NULL, "[2, 3, 5]"}}},
    {"sparse_all_gather",
     SPARSE,
     "{'count': 3, 'counts': [2, 0, 1]}",
     {{", 'count': 2", "[1, 2, 3, 4]", "[1, 2, 3, 4, 5, 6]", "[8, 0]", "[8, 0, 8]"},
      {", 'count': 0", NULL, "[1, 2, 3, 4, 5, 6]", NULL, "[8, 0, 8]"},
      {", 'count': 1", "[5, 6]", "[1, 2, 3, 4, 5, 6]", "[8]", "[8, 0, 8]"}}},
    {"sparse_all_reduce",
     SPARSE,
     "{'count': 2}",
     {{", 'count': 3", "[1, 2, 3, 4, 5, 6]", "[8, 10, 0, 0]", "[8, 0, 0]", "[0, 8]"},
      {", 'count': 0", NULL, "[8, 10, 0, 0]", NULL, "[0, 8]"},
      {", 'count': 1", "[-1, -2]", "[8, 10, 0, 0]", "[8]", "[0, 8]"}}},
    {"sparse_all_reduce",
     SPARSE ", 'count': 0",
     "{'count': 0}",
     {{"", NULL, "[]", NULL, "[]"}, {"", NULL, "[]", NULL, "[]"}, {"", NULL, "[]", NULL, "[]"}}},
};

struct call {
    struct request request;
    const int64_t *recv, *recv_rows;
};

static void add_input(json_t *params, const char *name, struct member *member, const char *words) {
    if (words)
        json_object_set(params, name, parse("%s", region_of(member, words).json));
}

static const int64_t *add_output(json_t *params, const char *name, struct member *member) {
    struct region region = region_new(member, ROOM, POISON);
    json_object_set(params, name, parse("%s", region.json));
    return region.words;
}

static struct call post_side(struct member *member, const struct example *example, int rank) {
    const struct side *side = &example->sides[rank];
    json_t *params =
        parse("{'group': 'g', 'dtype': 'int64', %s %s}", example->params, side->params);
    add_input(params, "send", member, side->send);
    add_input(params, "send_rows", member, side->send_rows);
    struct call posted = {.recv = side->recv ? add_output(params, "recv", member) : NULL};
    posted.recv_rows = side->recv_rows ? add_output(params, "recv_rows", member) : NULL;
    posted.request = (struct request){
        member->wire, wire_send_json(member->wire, example->method, json_incref(params), NULL, 0)};
    return posted;
}

static void each_collective_gives_its_result_and_writes_nothing_more(void **state) {
    struct member *members[SIZE];
    join_all(members, SIZE);
    for (const struct example *example = examples; example < examples + ARRAY_LENGTH(examples);
         example++) {
        struct call calls[SIZE];
        print_message("%s\n", example->method);
        for (int rank = 0; rank < SIZE; rank++)
            calls[rank] = post_side(members[rank], example, rank);
        for (int rank = 0; rank < SIZE; rank++) {
            const struct side *side = &example->sides[rank];
            assert_result(reply_to(calls[rank].request), "%s", example->result);
            if (side->recv)
                assert_written(calls[rank].recv, ROOM, side->recv);
            if (side->recv_rows)
                assert_written(calls[rank].recv_rows, ROOM, side->recv_rows);
        }
    }
}

/* Every rank fails alike, with its outputs untouched. Returns the last one's reply. */
static json_t *failure_of(const struct example *example) {
    struct member *members[SIZE];
    struct call calls[SIZE];
    json_t *reply = NULL;
    join_all(members, SIZE);
    for (int rank = 0; rank < SIZE; rank++)
        calls[rank] = post_side(members[rank], example, rank);
    for (int rank = 0; rank < SIZE; rank++) {
        reply = reply_to(calls[rank].request);
        assert_error(reply, "%s", example->result);
        assert_error(reply, "{'written': false, 'epoch': 1}");
        assert_written(calls[rank].recv, ROOM, "[]");
    }
    return reply;
}

static void uneven_shares_must_agree(void **state) {
    static const struct example example = {
        "scatter_v",
        "'root': 0",
        "{'kind': 'mismatch', 'ranks': [0, 2]}",
        {{", 'count': 1, 'counts': [1, 1, 1]", "[1, 2, 3]", "[]"},
         {", 'count': 1", NULL, "[]"},
         {", 'count': 2", NULL, "[]"}}};
    assert_mentions(failure_of(&example), "counts");
}

static void sparse_widths_must_agree(void **state) {
    static const struct example example = {"sparse_all_gather",
                                           "'height': 9, 'capacity': 1, 'count': 0",
                                           "{'kind': 'mismatch', 'ranks': [1]}",
                                           {{", 'width': 2", NULL, "[]", NULL, "[]"},
                                            {", 'width': 3", NULL, "[]", NULL, "[]"},
                                            {", 'width': 2", NULL, "[]", NULL, "[]"}}};
    assert_mentions(failure_of(&example), "width");
}

static void a_row_out_of_range_names_its_rank(void **state) {
    static const struct example example = {"sparse_all_reduce",
                                           SPARSE ", 'count': 1",
                                           "{'kind': 'invalid', 'ranks': [2]}",
                                           {{"", "[1, 2]", "[]", "[0]", "[]"},
                                            {"", "[1, 2]", "[]", "[8]", "[]"},
                                            {"", "[1, 2]", "[]", "[9]", "[]"}}};
    assert_mentions(failure_of(&example), "height");
}

static void a_sparse_output_needs_room_for_the_merged_rows(void **state) {
    static const struct example example = {"sparse_all_reduce",
                                           "'height': 9, 'width': 1, 'count': 1",
                                           "{'kind': 'invalid', 'ranks': [1], 'needed': 2}",
                                           {{", 'capacity': 2", "[1]", "[]", "[4]", "[]"},
                                            {", 'capacity': 1", "[1]", "[]", "[4]", "[]"},
                                            {", 'capacity': 2", "[1]", "[]", "[5]", "[]"}}};
    assert_mentions(failure_of(&example), "capacity");
}

static void a_rank_may_send_to_itself(void **state) {
    struct member *member = join(2, 1);
    struct request sent = post_send(member, 1, 7, 42);
    assert_delivers(post_recv(member, 1, 7), 42);
    assert_ok(reply_to(sent));
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(each_collective_gives_its_result_and_writes_nothing_more),
        CASE(uneven_shares_must_agree),
        CASE(sparse_widths_must_agree),
        CASE(a_row_out_of_range_names_its_rank),
        CASE(a_sparse_output_needs_room_for_the_merged_rows),
        CASE(a_rank_may_send_to_itself),
    };
    return cmocka_run_group_tests_name("operations", cases, NULL, NULL);
}
