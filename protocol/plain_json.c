#include "protocol/plain_json.h"

#include <stdbool.h>
#include <string.h>

#include "protocol/util.h"

#define MOST_DEPTH 8
#define MOST_DIGITS 18
#define MOST_KEY_BYTES 31

struct reader {
    const char *at, *end;
};

static json_t *read_value(struct reader *reader, unsigned depth);

/* 0 at the end. */
static char peek(struct reader *reader) {
    for (; reader->at < reader->end; reader->at++)
        if (*reader->at != ' ' && *reader->at != '\n' && *reader->at != '\r' && *reader->at != '\t')
            return *reader->at;
    return 0;
}

static bool skip(struct reader *reader, char expected) {
    bool is_there = peek(reader) == expected;
    reader->at += is_there;
    return is_there;
}

static bool skip_word(struct reader *reader, const char *word) {
    size_t length = strlen(word);
    bool is_there =
        (size_t)(reader->end - reader->at) >= length && memcmp(reader->at, word, length) == 0;
    reader->at += is_there ? length : 0;
    return is_there;
}

static const char *read_text(struct reader *reader, size_t *length) {
    if (!skip(reader, '"'))
        return NULL;
    const char *text = reader->at;
    for (const char *at = text; at < reader->end && (signed char)*at >= ' ' && *at != '\\'; at++) {
        if (*at == '"') {
            *length = (size_t)(at - text);
            reader->at = at + 1;
            return text;
        }
    }
    return NULL;
}

/* Whatever else belongs to a number is left over, and spoils the text. */
static json_t *read_integer(struct reader *reader) {
    bool is_negative = skip(reader, '-');
    const char *first = reader->at;
    json_int_t value = 0;

    while (reader->at < reader->end && reader->at - first < MOST_DIGITS && *reader->at >= '0' &&
           *reader->at <= '9')
        value = 10 * value + (*reader->at++ - '0');
    if (reader->at == first || (*first == '0' && reader->at > first + 1))
        return NULL;
    return json_integer(is_negative ? -value : value);
}

/* A repeated key does not add to the object. */
static bool read_member(struct reader *reader, unsigned depth, json_t *object) {
    size_t size = json_object_size(object), length;
    const char *text = read_text(reader, &length);
    char key[MOST_KEY_BYTES + 1];

    if (!text || length > MOST_KEY_BYTES || !skip(reader, ':'))
        return false;
    *(char *)mempcpy(key, text, length) = 0;
    return json_object_set_new_nocheck(object, key, read_value(reader, depth)) == 0 &&
           json_object_size(object) > size;
}

static json_t *read_contents(struct reader *reader, unsigned depth, json_t *empty, char closer) {
    json_auto_t *container = empty;

    if (!container || depth == MOST_DEPTH)
        return NULL;
    if (skip(reader, closer))
        return TAKE(container);
    do {
        if (closer == '}' ? !read_member(reader, depth + 1, container)
                          : json_array_append_new(container, read_value(reader, depth + 1)) != 0)
            return NULL;
    } while (skip(reader, ','));
    return skip(reader, closer) ? TAKE(container) : NULL;
}

static json_t *read_value(struct reader *reader, unsigned depth) {
    const char *text;
    size_t length;

    switch (peek(reader)) {
    case '{':
        reader->at++;
        return read_contents(reader, depth, json_object(), '}');
    case '[':
        reader->at++;
        return read_contents(reader, depth, json_array(), ']');
    case '"':
        text = read_text(reader, &length);
        return text ? json_stringn_nocheck(text, length) : NULL;
    case 't':
        return skip_word(reader, "true") ? json_true() : NULL;
    case 'f':
        return skip_word(reader, "false") ? json_false() : NULL;
    case 'n':
        return skip_word(reader, "null") ? json_null() : NULL;
    default:
        return read_integer(reader);
    }
}

json_t *plain_json_read(const char *text, size_t length) {
    struct reader reader = {text, text + length};
    json_auto_t *json = read_value(&reader, 0);
    return !peek(&reader) && reader.at == reader.end ? TAKE(json) : NULL;
}
