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

#define assert_contains(string, part) check_contains((string), (part), __FILE__, __LINE__)
#define assert_mentions(reply, part) assert_contains(reply_message(reply), part)

/* Also proves that colld has read the request, which orders it before those of other connections.
 */
#define assert_waits_for(request, ranks) \
    assert_result(status_of(request), "{'arrived': false, 'waiting_for': %s}", ranks)

#define assert_silent(wire) assert_null(keep(wire_next((wire), SILENCE_MS)))

json_t *status_of(struct request request);
void check_matches(const json_t *json, json_t *pattern, const char *file, int line);
void check_contains(const char *string, const char *part, const char *file, int line);
