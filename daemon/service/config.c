#include "daemon/service/config.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/service/commands.h"
#include "ipc/address.h"
#include "ipc/peer.h"

#define DEFAULT_TIMEOUT_MS (10 * 60 * 1000)

static const struct signature top_keys = {0, P(SOCKET) | P(NODE) | P(HOST_THREADS) | P(TIMEOUT_MS) |
                                                 P(STORAGE_BYTES) | P(SOCKET_GROUP) | P(LIMITS) |
                                                 P(GPUS) | P(GROUPS)};
static const struct signature gpu_keys = {0, P(NAME) | P(DEVICE) | P(ENVIRONMENT)};
static const struct signature group_keys = {P(GROUP) | P(SIZE), P(GPUS) | P(OWNER) | P(SHARE)};

struct config config;

static json_t *read_file(const char *path, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file) {
        error_set(error, ERROR_NOT_FOUND, "%s: %s", path, strerror(errno));
        return NULL;
    }
    /* Some editors begin UTF-8 with a byte order mark, which JSON lets a reader ignore. */
    int first = getc(file);
    if (first != 0xef || getc(file) != 0xbb || getc(file) != 0xbf)
        ungetc(first, file);
    json_error_t problem;
    json_t *json = json_loadf(file, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
    if (ferror(file))
        error_set(error, ERROR_INVALID, "%s: %s", path, strerror(errno));
    else if (!json)
        error_set(error, ERROR_INVALID, "%s:%d:%d: not %s: %s", path, problem.line, problem.column,
                  json_error_code(&problem) == json_error_invalid_utf8 ? "UTF-8" : "valid JSON",
                  problem.text);
    fclose(file);
    return json;
}

static bool check_gpu(json_t *entry, struct error *error) {
    struct params params;
    const char *name;
    json_t *value;

    if (!params_decode(&params, entry, gpu_keys, error))
        return false;
    if (params.device && !json_is_string(params.device) && !json_is_integer(params.device))
        return error_set(error, ERROR_INVALID, "\"device\" must be a card's number or UUID");
    json_object_foreach(params.environment, name, value)
        if (!json_is_string(value) || !*name || strchr(name, '='))
            return error_set(error, ERROR_INVALID,
                             "\"environment\" must map names to strings, unlike \"%s\"", name);
    return true;
}

static bool check(struct params *params, struct error *error) {
    struct params group;
    json_t *entry;
    size_t i;

    if (!params_decode(params, config.json, top_keys, error))
        return false;
    if (json_array_size(params->gpus) > MAX_GPUS)
        return error_set(error, ERROR_LIMIT, "\"gpus\" has more than %d entries", MAX_GPUS);
    json_array_foreach(params->gpus, i, entry)
        if (!check_gpu(entry, error))
            return error_prefix(error, "entry %zu of \"gpus\": ", i);
    json_array_foreach(params->groups, i, entry)
        if (!params_decode(&group, entry, group_keys, error))
            return error_prefix(error, "entry %zu of \"groups\": ", i);
    return true;
}

static bool set_limits(json_t *limits, struct error *error) {
    const char *name;
    json_t *value;

    user_limits[RESOURCE_STORED_BYTES] = config.storage_bytes / 4 * 3;
    json_object_foreach(limits, name, value) {
        enum resource resource = 0;
        while (resource < N_RESOURCES && strcmp(name, resource_names[resource]) != 0)
            resource++;
        if (resource == N_RESOURCES)
            return error_set(error, ERROR_INVALID, "unknown key \"%.100s\" in \"limits\"", name);
        if (json_integer_value(value) < 1)
            return error_set(error, ERROR_INVALID,
                             "\"%s\" in \"limits\" must be a positive integer", name);
        user_limits[resource] = (uint64_t)json_integer_value(value);
    }
    return true;
}

bool config_load(const char *path, struct error *error) {
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct params params;

    if (path && !(config.json = read_file(path, error)))
        return false;
    if (!check(&params, error))
        return error_prefix(error, "%s: ", path);
    config = (struct config){
        .path = path,
        .json = config.json,
        .socket = params.socket,
        .node = params.node,
        .host_threads = (unsigned)params.host_threads,
        .timeout_ms = params.timeout_ms ? params.timeout_ms : DEFAULT_TIMEOUT_MS,
        .storage_bytes = params.present & P(STORAGE_BYTES) ? params.storage_bytes : memory / 2,
        .gpus = params.gpus,
        .groups = params.groups,
        .socket_group = NOT_SHARED};
    if (params.socket_group && !unix_group_find(params.socket_group, &config.socket_group, error))
        return error_prefix(error, "%s: \"socket_group\": ", path);
    return set_limits(params.limits, error) || error_prefix(error, "%s: ", path);
}

/* Without a `device`, an entry's place in the list is its card's number. */
static json_t *find_card(json_t *cards, json_t *device, size_t index) {
    json_t *card;
    size_t i;

    if (!json_is_string(device))
        return json_array_get(cards, device ? (size_t)json_integer_value(device) : index);
    json_array_foreach(cards, i, card)
        if (strcasecmp(json_member_string(card, "uuid"), json_string_value(device)) == 0)
            return card;
    return NULL;
}

static bool add_worker(json_t *settings, json_t *cards, json_t *entry, struct error *error) {
    size_t index = json_array_size(settings), i;
    json_t *card = find_card(cards, json_object_get(entry, "device"), index), *earlier;

    if (!card)
        return error_set(error, ERROR_NOT_FOUND, "its \"device\" is not among this node's %zu GPUs",
                         json_array_size(cards));
    json_t *worker = json_pack("{so}", "name", json_sprintf("gpu%zu", index));
    json_object_update(worker, entry);
    json_object_update(worker, card);
    json_array_append_new(settings, worker);
    json_array_foreach(settings, i, earlier)
        if (i < index &&
            json_equal(json_object_get(earlier, "name"), json_object_get(worker, "name")))
            return error_set(error, ERROR_EXISTS, "entry %zu has the same \"name\"", i);
    return true;
}

json_t *config_workers(struct error *error) {
    bool host_only = config.gpus && !json_array_size(config.gpus);
    json_auto_t *cards = host_only ? json_array() : workers_discover();
    json_auto_t *settings = json_array();
    size_t n = MIN(json_array_size(config.gpus ? config.gpus : cards), MAX_GPUS);

    for (size_t i = 0; i < n; i++) {
        if (!add_worker(settings, cards, json_array_get(config.gpus, i), error)) {
            error_prefix(error, "%s: entry %zu of \"gpus\": ", config.path, i);
            return NULL;
        }
    }
    return TAKE(settings);
}

static struct group *declare_group(json_t *entry, struct error *error) {
    struct params params;

    if (!params_decode(&params, entry, group_keys, error))
        return NULL;
    return group_create(
        params.group, group_draw_id(), params.size,
        (struct ownership){params.present & P(OWNER) ? (uid_t)params.owner : geteuid(),
                           params.present & P(SHARE) ? (gid_t)params.share : NOT_SHARED},
        0, error);
}

bool config_declare_groups(struct error *error) {
    json_t *entry;
    size_t i;

    json_array_foreach(config.groups, i, entry) {
        struct group *group = declare_group(entry, error);
        if (!group || !decode_gpus(json_object_get(entry, "gpus"), &group->gpus, error))
            return error_prefix(error, "%s: entry %zu of \"groups\": ", config.path, i);
    }
    return true;
}

static bool has_worker(const json_t *settings, const char *name) {
    json_t *worker;
    size_t i;

    json_array_foreach(settings, i, worker)
        if (strcmp(name, json_member_string(worker, "name")) == 0 ||
            strcasecmp(name, json_member_string(worker, "uuid")) == 0)
            return true;
    return false;
}

static bool has_workers(const json_t *settings, const json_t *names, struct error *error) {
    json_t *name;
    size_t i;

    json_array_foreach(names, i, name)
        if (!json_c_string(name) || !has_worker(settings, json_string_value(name)))
            return error_set(error, ERROR_NOT_FOUND,
                             "entry %zu of \"gpus\" is not the name or UUID of a worker", i);
    return true;
}

bool config_check(struct error *error) {
    struct sockaddr_un address;
    json_t *entry;
    size_t i;

    if (config.socket && !address_from_path(&address, config.socket, error))
        return error_prefix(error, "%s: ", config.path);
    json_auto_t *settings = config_workers(error);
    if (!settings)
        return false;
    json_array_foreach(config.groups, i, entry)
        if (!declare_group(entry, error) ||
            !has_workers(settings, json_object_get(entry, "gpus"), error))
            return error_prefix(error, "%s: entry %zu of \"groups\": ", config.path, i);
    return true;
}
