/* Assertions about replies.
 *
 * A pattern is JSON in the fixture's notation. An object in it lists only the members that matter,
 * and null stands for a member that must be missing; arrays and scalars match exactly. */
#pragma once

#include "tests/service/fixture.h"

#define assert_matches(json, ...) check_matches((json), parse(__VA_ARGS__), __FILE__, __LINE__)
#define assert_result(reply, ...) assert_matches(reply, "{'result': %s}", text(__VA_ARGS__))
#define assert_ok(reply) assert_result(reply, "{}")

/* The pattern is for the error's data. */
#define assert_error(reply, ...) assert_matches(reply, "{'error': {'data': %s}}", text(__VA_ARGS__))
#define assert_kind(reply, kind) assert_error(reply, "{'kind': '%s'}", kind)

/* Evaluates json again until it matches. */
#define assert_within(timeout_ms, json, ...)                           \
    do {                                                               \
        json_t *pattern_ = parse(__VA_ARGS__);                         \
        const json_t *latest_;                                         \
        for (int64_t end_ = now_ms() + (timeout_ms);                   \
             !matches(latest_ = (json), pattern_) && now_ms() < end_;) \
            sleep_ms(2);                                               \
        check_matches(latest_, pattern_, __FILE__, __LINE__);          \
    } while (0)

/* For what holds at once on a single node, and in a cluster when the news has arrived. */
#define assert_spreads(json, ...) \
    assert_within(cluster.n_nodes > 1 ? PATIENCE_MS : 0, json, __VA_ARGS__)

#define assert_contains(string, part) check_contains((string), (part), __FILE__, __LINE__)
#define assert_mentions(reply, part) assert_contains(reply_message(reply), part)

/* Also proves that colld has read the request, which orders it before those of other connections.
 */
#define assert_waits_for(operation, ranks)                                                      \
    do {                                                                                        \
        struct request waiter_ = (operation);                                                   \
        assert_spreads(status_of(waiter_), "{'result': {'arrived': false, 'waiting_for': %s}}", \
                       ranks);                                                                  \
        settle(waiter_.wire);                                                                   \
    } while (0)

#define assert_silent(wire) assert_null(keep(wire_next((wire), SILENCE_MS)))

json_t *status_of(struct request request);
bool matches(const json_t *json, json_t *pattern);
void check_matches(const json_t *json, json_t *pattern, const char *file, int line);
void check_contains(const char *string, const char *part, const char *file, int line);
