#include "tests/service/expect.h"

#include <string.h>

json_t *status_of(struct request request) {
    return call(request.wire, "operation.status", "{'id': %" PRId64 "}", request.id);
}

bool matches(const json_t *json, json_t *pattern) {
    const char *key;
    size_t index;
    json_t *part;
    if (json_is_object(pattern) && json_is_object(json)) {
        json_object_foreach(pattern, key, part)
            if (!matches(json_object_get(json, key), part))
                return false;
        return true;
    }
    if (json_is_array(pattern) && json_is_array(json)) {
        json_array_foreach(pattern, index, part)
            if (!matches(json_array_get(json, index), part))
                return false;
        return json_array_size(json) == json_array_size(pattern);
    }
    return json_is_null(pattern) ? !json : json_equal(json, pattern);
}

static const char *show(const json_t *json) {
    return json ? defer(free, json_dumps(json, JSON_ENCODE_ANY)) : "nothing";
}

void check_matches(const json_t *json, json_t *pattern, const char *file, int line) {
    if (matches(json, pattern))
        return;
    print_error("expected %s\n but got %s\n", show(pattern), show(json));
    _fail(file, line);
}

void check_contains(const char *string, const char *part, const char *file, int line) {
    if (strstr(string, part))
        return;
    print_error("expected a mention of %s in: %s\n", part, string);
    _fail(file, line);
}
