#include "protocol/params.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static_assert(N_PARAMS <= 64, "a param_set has one bit for each parameter");

#define MEMORY_NAME(NAME, name) #name,
const char *const memory_names[] = {MEMORY_LIST(MEMORY_NAME) NULL};

struct field {
    const char *name;
    size_t offset;
    bool (*decode)(const struct field *field, json_t *json, void *out, struct error *error);
    int64_t lowest, highest;
    const char *const *choices;
};

static bool decode_integer(const struct field *field, json_t *json, void *out,
                           struct error *error) {
    int64_t value = json_integer_value(json);
    const char *hint = json_is_string(json) ? ", without quotes"
                       : json_is_real(json) ? ", without a point or an exponent"
                                            : "";
    if (!json_is_integer(json) || value < field->lowest || value > field->highest)
        return error_set(error, ERROR_INVALID,
                         "\"%s\" must be an integer from %" PRId64 " to %" PRId64 "%s", field->name,
                         field->lowest, field->highest, hint);
    *(int64_t *)out = value;
    return true;
}

static bool decode_boolean(const struct field *field, json_t *json, void *out,
                           struct error *error) {
    if (!json_is_boolean(json))
        return error_set(error, ERROR_INVALID, "\"%s\" must be true or false", field->name);
    *(bool *)out = json_is_true(json);
    return true;
}

static bool decode_string(const struct field *field, json_t *json, void *out, struct error *error) {
    if (!json_c_string(json))
        return error_set(error, ERROR_INVALID, "\"%s\" must be a string%s", field->name,
                         json_is_string(json) ? " without a NUL" : "");
    *(const char **)out = json_string_value(json);
    return true;
}

bool name_is_valid(const char *name) {
    size_t length = strlen(name);
    for (const char *c = name; *c; c++)
        if (text_control_length(c))
            return false;
    return length >= 1 && length <= MAX_NAME_BYTES;
}

static bool decode_name(const struct field *field, json_t *json, void *out, struct error *error) {
    if (!json_c_string(json) || !name_is_valid(json_string_value(json)))
        return error_set(error, ERROR_INVALID,
                         "\"%s\" must be a string of 1 to %d bytes without control characters",
                         field->name, MAX_NAME_BYTES);
    return decode_string(field, json, out, error);
}

static bool decode_choice(const struct field *field, json_t *json, void *out, struct error *error) {
    for (uint64_t i = 0; json_c_string(json) && field->choices[i]; i++) {
        if (strcmp(json_string_value(json), field->choices[i]) == 0) {
            *(uint64_t *)out = i;
            return true;
        }
    }
    char list[256], *end = list;
    for (size_t i = 0; field->choices[i]; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), field->choices[i]);
    return error_set(error, ERROR_INVALID, "\"%s\" must be one of %s", field->name, list);
}

static bool decode_any(const struct field *field, json_t *json, void *out, struct error *error) {
    *(json_t **)out = json;
    return true;
}

static bool decode_array(const struct field *field, json_t *json, void *out, struct error *error) {
    int64_t length = (int64_t)json_array_size(json);
    if (!json_is_array(json) || length < field->lowest || length > field->highest)
        return error_set(error, length > field->highest ? ERROR_LIMIT : ERROR_INVALID,
                         "\"%s\" must be a list of %" PRId64 " to %" PRId64 " entries", field->name,
                         field->lowest, field->highest);
    return decode_any(field, json, out, error);
}

static bool decode_object(const struct field *field, json_t *json, void *out, struct error *error) {
    if (!json_is_object(json))
        return error_set(error, ERROR_INVALID, "\"%s\" must be an object", field->name);
    return decode_any(field, json, out, error);
}

#define FIELD_UINT(lowest, highest) decode_integer, lowest, highest
#define FIELD_INT(lowest, highest) decode_integer, lowest, highest
#define FIELD_ARRAY(lowest, highest) decode_array, lowest, highest
#define FIELD_CHOICE(unused, choices) decode_choice, 0, 0, choices
#define FIELD_BOOL(...) decode_boolean
#define FIELD_NAME(...) decode_name
#define FIELD_STRING(...) decode_string
#define FIELD_OBJECT(...) decode_object
#define FIELD_ANY(...) decode_any
#define FIELD(NAME, name, TYPE, ...) \
    {#name, offsetof(struct params, name), FIELD_##TYPE(__VA_ARGS__)},

static const struct field fields[] = {PARAM_LIST(FIELD)};

const char *param_name(enum param param) {
    return fields[param].name;
}

json_t *param_set_to_json(param_set set) {
    json_t *names = json_array();
    for (; set; set &= set - 1)
        json_array_append_new(names, json_string(param_name(__builtin_ctzll(set))));
    return names;
}

static enum param find_param(const char *name, param_set allowed) {
    for (; allowed; allowed &= allowed - 1)
        if (*name == *param_name(__builtin_ctzll(allowed)) &&
            strcmp(name, param_name(__builtin_ctzll(allowed))) == 0)
            return __builtin_ctzll(allowed);
    return N_PARAMS;
}

bool params_require(const struct params *params, param_set required, struct error *error) {
    param_set missing = required & ~params->present;
    return !missing || error_set(error, ERROR_INVALID, "\"%s\" is missing",
                                 param_name(__builtin_ctzll(missing)));
}

bool params_decode(struct params *params, const json_t *object, struct signature signature,
                   struct error *error) {
    const char *key;
    json_t *value;

    *params = (struct params){0};
    if (object && !json_is_object(object))
        return error_set(error, ERROR_INVALID, "expected an object with named parameters");
    json_object_foreach((json_t *)object, key, value) {
        enum param param = find_param(key, signature.required | signature.optional);
        if (param == N_PARAMS)
            return error_set(error, ERROR_INVALID, "unknown parameter \"%.100s\"", key);
        const struct field *field = &fields[param];
        if (!field->decode(field, value, (char *)params + field->offset, error))
            return false;
        params->present |= (param_set)1 << param;
    }
    return params_require(params, signature.required, error);
}

bool params_element(const json_t *list, const char *name, size_t index, uint64_t highest,
                    uint64_t *value, struct error *error) {
    struct field field = {.name = name, .highest = (int64_t)highest};
    return decode_integer(&field, json_array_get(list, index), value, error) ||
           error_prefix(error, "entry %zu of ", index);
}
