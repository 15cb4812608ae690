#include "protocol/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define KIND_NAME(NAME, name) #name,
const char *const error_kind_names[] = {ERROR_LIST(KIND_NAME) NULL};

static const struct error no_memory = {
    .kind = ERROR_LIMIT, .code = RPC_SERVER_ERROR, .message = "out of memory"};

uint32_t rank_set_size(const struct rank_set *set) {
    uint32_t size = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(set->bits); i++)
        size += (uint32_t)__builtin_popcountll(set->bits[i]);
    return size;
}

uint32_t rank_set_next(const struct rank_set *set, uint32_t first) {
    for (uint32_t rank = first; rank < MAX_RANKS; rank = (rank / 64 + 1) * 64) {
        uint64_t rest = set->bits[rank / 64] >> rank % 64;
        if (rest)
            return rank + (uint32_t)__builtin_ctzll(rest);
    }
    return MAX_RANKS;
}

json_t *rank_set_to_json(const struct rank_set *set) {
    json_t *ranks = json_array();
    for (uint32_t rank = rank_set_next(set, 0); rank < MAX_RANKS;
         rank = rank_set_next(set, rank + 1))
        json_array_append_new(ranks, json_integer(rank));
    return ranks;
}

struct rank_text rank_set_describe(const struct rank_set *set) {
    struct rank_text out;
    const char *longest_run = ", 4094-4095, ...";
    const char *separator = " ";
    char *end = stpcpy(out.text, rank_set_size(set) == 1 ? "rank" : "ranks");

    for (uint32_t first = 0; first < MAX_RANKS; first++) {
        if (!rank_set_has(set, first))
            continue;
        if (end + strlen(longest_run) >= out.text + sizeof(out.text)) {
            stpcpy(end, ", ...");
            break;
        }
        uint32_t last = first;
        while (last + 1 < MAX_RANKS && rank_set_has(set, last + 1))
            last++;
        end += sprintf(end, "%s%u", separator, first);
        if (last > first + 1) {
            end += sprintf(end, "-%u", last);
            first = last;
        }
        separator = ", ";
    }
    return out;
}

bool error_set(struct error *error, enum error_kind kind, const char *format, ...) {
    *error = (struct error){.kind = kind,
                            .code = kind == ERROR_INVALID ? RPC_INVALID_PARAMS : RPC_SERVER_ERROR};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);
    text_defuse(error->message); /* it may quote one client to another, or to a terminal */
    return false;
}

bool error_no_memory(struct error *error) {
    *error = no_memory;
    return false;
}

bool error_is_no_memory(const struct error *error) {
    return strcmp(error->message, no_memory.message) == 0;
}

bool error_prefix(struct error *error, const char *format, ...) {
    char message[sizeof(error->message)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    strncat(message, error->message, sizeof(message) - strlen(message) - 1);
    memcpy(error->message, message, sizeof(message));
    return false;
}

bool error_from_errno(struct error *error, const char *doing) {
    bool ran_out = errno == ENOMEM || errno == EMFILE || errno == ENFILE || errno == EAGAIN;
    return error_set(error, ran_out ? ERROR_LIMIT : ERROR_UNAVAILABLE, "cannot %s: %s", doing,
                     strerror(errno));
}

const struct error *error_keep(const struct error *error) {
    struct error *copy = malloc(sizeof(*copy));
    if (!copy)
        return &no_memory;
    *copy = *error;
    return copy;
}

void error_free(const struct error *error) {
    if (error != &no_memory)
        free((void *)error);
}

/* A message can quote broken UTF-8, or be cut inside a character. */
static json_t *message_to_json(const struct error *error) {
    json_t *json = json_string(error->message);
    if (json)
        return json;
    struct error ascii = *error;
    for (char *c = ascii.message; *c; c++)
        if (*c & 0x80)
            *c = '?';
    return json_string(ascii.message);
}

json_t *error_to_json(const struct error *error) {
    json_t *data = json_pack("{ss so sb so* so*}", "kind", error_kind_names[error->kind], "ranks",
                             rank_set_to_json(&error->ranks), "written", error->written, "epoch",
                             error->epoch ? json_integer((json_int_t)error->epoch) : NULL, "needed",
                             error->needed ? json_integer((json_int_t)error->needed) : NULL);
    return json_pack("{si so so}", "code", error->code, "message", message_to_json(error), "data",
                     data);
}

void error_from_json(struct error *error, const json_t *json) {
    const char *message = "unreadable error", *kind_name = "";
    json_int_t epoch = 0, needed = 0;
    json_t *ranks = NULL, *rank;
    int written = 0;
    json_unpack((json_t *)json, "{s?s s?{s?s s?o s?b s?I s?I}}", "message", &message, "data",
                "kind", &kind_name, "ranks", &ranks, "written", &written, "epoch", &epoch, "needed",
                &needed);

    enum error_kind kind = ERROR_UNAVAILABLE;
    for (enum error_kind candidate = 0; candidate < N_ERROR_KINDS; candidate++)
        if (strcmp(kind_name, error_kind_names[candidate]) == 0)
            kind = candidate;
    error_set(error, kind, "%s", message);
    error->written = written;
    error->epoch = (uint64_t)epoch;
    error->needed = (uint64_t)needed;
    size_t i;
    json_array_foreach(ranks, i, rank)
        rank_set_add(&error->ranks, (uint32_t)json_integer_value(rank) % MAX_RANKS);
}
