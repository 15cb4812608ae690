#include "tests/support/seat.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define KIND(name) (1u << MEMORY_##name)

enum {
    TINY_STAGING_BYTES = 4096,
    MAX_MANAGED_BYTES = 64 * KiB
};

struct access {
    bool bare;
    unsigned kinds;
    coll_route route;
    size_t staging_bytes;
};

static struct access draw_access(bool tiny_staging, uint64_t *random) {
    const unsigned on_host = KIND(COLL_ALLOC) | KIND(MALLOC);
    const unsigned on_gpu =
        KIND(PINNED) | KIND(DEVICE) | KIND(POOL) | KIND(MANAGED) | KIND(VMM) | KIND(PRIVATE_VMM);
    if (self.style == STYLE_ANY && one_in(random, 4))
        return (struct access){true, KIND(MEMFD) | (self.on_gpu ? KIND(DEVICE) | KIND(VMM) : 0)};
    return (struct access){.kinds = on_host | (self.on_gpu ? on_gpu : 0),
                           .route = (coll_route)random_below(random, 3),
                           .staging_bytes =
                               tiny_staging && !one_in(random, 3) ? TINY_STAGING_BYTES : 0};
}

static struct access choose_access(bool tiny_staging, uint64_t *random) {
    switch (self.style) {
    case STYLE_PLAIN:
        return (struct access){.kinds = self.on_gpu ? KIND(DEVICE) : KIND(COLL_ALLOC)};
    case STYLE_NO_COPY:
        return (struct access){.kinds = KIND(DEVICE), .route = COLL_ROUTE_NO_COPY};
    case STYLE_STAGED:
        return (struct access){.kinds = self.on_gpu ? KIND(DEVICE) : KIND(MALLOC),
                               .route = COLL_ROUTE_STAGED,
                               .staging_bytes = tiny_staging ? TINY_STAGING_BYTES : 0};
    case STYLE_BARE:
        return (struct access){.bare = true, .kinds = self.on_gpu ? KIND(DEVICE) : KIND(MEMFD)};
    default:
        return draw_access(tiny_staging, random);
    }
}

static void require_result(json_t *reply) {
    if (!json_at(reply, "result"))
        give_up("%s: %s", reply_kind(reply), reply_message(reply));
    json_decref(reply);
}

static void call_for_seat(const struct seat *seat, const char *method) {
    STEP("a bare request for a seat");
    require_result(
        wire_call(self.wire, method, "{s:s, s:i}", "group", seat->name, "rank", seat->rank));
}

static void join(struct seat *seat, const struct access *access) {
    char worker[32];
    snprintf(worker, sizeof worker, "worker-%d", seat->rank);
    /* With one worker, the library must find it by itself. */
    const char *gpu_name = self.across_places && self.on_gpu ? self.worker : NULL;
    if (access->bare) {
        STEP("a bare join");
        require_result(wire_call(self.wire, "group.join", "{s:s, s:i, s:i, s:s, s:s*}", "group",
                                 seat->name, "rank", seat->rank, "size", seat->size, "worker",
                                 worker, "gpu", gpu_name));
        return;
    }
    coll_join_options options = {.size = sizeof options,
                                 .gpu = gpu_name,
                                 .worker = worker,
                                 .route = access->route,
                                 .staging_bytes = access->staging_bytes};
    require_ok(
        coll_group_join(self.client, seat->name, seat->rank, seat->size, &options, &seat->group));
}

struct seat *seat_take(int group_number, int rank, int size) {
    static const char *const routes[] = {"auto", "no_copy", "staged"};
    bool may_stage =
        self.style == STYLE_STAGED || self.style == STYLE_MIXED || self.style == STYLE_ANY;
    bool tiny_staging = may_stage && group_number % 2 == 1;
    uint64_t random = derive_seed(derive_seed(self.seed, group_number), rank);
    struct access access = choose_access(tiny_staging, &random);

    struct seat *seat = allocate(sizeof *seat);
    *seat = (struct seat){.rank = rank,
                          .size = size,
                          .stream = gpu ? gpu->streams[0] : NULL,
                          .kinds = access.kinds,
                          .max_bytes = tiny_staging ? 5 * TINY_STAGING_BYTES : 1 * MiB,
                          .awaited = json_array(),
                          .results = json_array()};
    snprintf(seat->name, sizeof seat->name, "group-%d", group_number);
    snprintf(seat->description, sizeof seat->description,
             "rank %d/%d of group-%d, place %s, %s, staging %zu", rank, size, group_number,
             self.worker, access.bare ? "bare" : routes[access.route], access.staging_bytes);
    join(seat, &access);
    return seat;
}

void seat_leave(struct seat *seat) {
    if (!seat)
        return;
    STEP("leaving");
    if (seat->group)
        coll_group_leave(seat->group);
    else
        call_for_seat(seat, "group.leave");
    json_decref(seat->awaited);
    json_decref(seat->results);
    free(seat);
}

void seat_recover(struct seat *seat) {
    if (seat->group)
        require_ok(coll_group_recover(seat->group));
    else
        call_for_seat(seat, "group.recover");
}

void seat_set_timeout(struct seat *seat, uint64_t timeout_ms) {
    if (seat->group)
        coll_group_set_timeout(seat->group, timeout_ms);
    seat->timeout_ms = timeout_ms;
}

struct buffer *seat_buffer(const struct seat *seat, size_t size, size_t alignment,
                           uint64_t *random) {
    unsigned kinds = size > MAX_MANAGED_BYTES ? seat->kinds & ~KIND(MANAGED) : seat->kinds;
    enum memory_kind kind;
    do
        kind = (enum memory_kind)random_below(random, N_MEMORY_KINDS);
    while (!(kinds & 1u << kind));
    /* Aligned buffers take the vectorised paths, so they must be common. */
    size_t offset = one_in(random, 2) ? 0 : random_below(random, 64) / alignment * alignment;
    return buffer_new(kind, size, offset, seat->own_regions);
}

void seat_dawdle(const struct seat *seat) {
    /* Now and then for longer than a time slice, so that colld-gpu gets to run meanwhile. */
    static _Atomic unsigned n_calls;
    if (gpu)
        gpu->delay(seat->stream, (n_calls++ + 5 * self.index) % 19 == 0 ? 3000 : 100);
}

void seat_submitted(struct seat *seat, coll_status status) {
    if (status == COLL_OK || seat->outcome.status != COLL_OK)
        return;
    const coll_failure *failure = coll_last_failure();
    require_status(failure->status, status);
    seat->outcome =
        (struct outcome){.status = status, .written = failure->written, .needed = failure->needed};
    snprintf(seat->outcome.message, sizeof seat->outcome.message, "%s", failure->message);
    for (size_t i = 0; i < failure->n_ranks; i++)
        seat->outcome.ranks |= RANK(failure->ranks[i]);
}

static void synchronize(const struct seat *seat) {
    STEP("waiting for the stream");
    if (gpu)
        gpu->synchronize(seat->stream);
}

static void send_request(struct seat *seat, const char *method, json_t *params) {
    synchronize(seat);
    if (seat->timeout_ms)
        json_object_set_new(params, "timeout_ms", json_integer((json_int_t)seat->timeout_ms));
    int64_t id = wire_send_json(self.wire, method, params, NULL, 0);
    json_array_append_new(seat->awaited, json_integer(id));
}

size_t seat_request(struct seat *seat, const char *method, json_t *params) {
    require(params != NULL);
    json_object_set_new(params, "group", json_string(seat->name));
    json_object_set_new(params, "rank", json_integer(seat->rank));
    if (seat->bundled)
        json_array_append_new(seat->bundled,
                              json_pack("{s:s, s:o}", "method", method, "params", params));
    else
        send_request(seat, method, params);
    if (seat->n_requests == 0)
        json_array_clear(seat->results);
    return seat->n_requests++;
}

void seat_begin_bundle(struct seat *seat) {
    if (seat->group)
        require_ok(coll_bundle_begin(self.client));
    else if (seat->bundle_depth++ == 0)
        seat->bundled = json_array();
}

void seat_end_bundle(struct seat *seat) {
    STEP("ending a bundle");
    if (seat->group)
        seat_submitted(seat, coll_bundle_end(self.client, NULL));
    else if (--seat->bundle_depth == 0)
        send_request(seat, "bundle", json_pack("{s:o}", "ops", TAKE(seat->bundled)));
}

static struct outcome outcome_of_error(const json_t *reply) {
    static const char *const kinds[] = {"ok",        "invalid", "not_found",  "exists",
                                        "denied",    "limit",   "mismatch",   "timeout",
                                        "peer_lost", "aborted", "unavailable"};
    size_t kind = 0;
    while (strcmp(kinds[kind], reply_kind(reply)) != 0)
        if (++kind == ARRAY_LENGTH(kinds))
            give_up("%s: %s", reply_kind(reply), reply_message(reply));
    struct outcome outcome = {.status = (coll_status)kind,
                              .written = json_is_true(json_at(reply, "error.data.written")),
                              .needed = json_integer_value(json_at(reply, "error.data.needed"))};
    snprintf(outcome.message, sizeof outcome.message, "%s", reply_message(reply));
    size_t index;
    json_t *rank;
    json_array_foreach(json_at(reply, "error.data.ranks"), index, rank)
        outcome.ranks |= RANK(json_integer_value(rank));
    return outcome;
}

void seat_order_stream(struct seat *seat) {
    size_t index;
    json_t *id;
    json_array_foreach(seat->awaited, index, id) {
        STEP("waiting for a bare reply");
        AUTO_JSON json_t *reply = wire_reply(self.wire, json_integer_value(id));
        json_t *result = json_at(reply, "result");
        if (json_at(result, "results"))
            json_array_extend(seat->results, json_at(result, "results"));
        else if (result)
            json_array_append(seat->results, result);
        else if (seat->outcome.status == COLL_OK)
            seat->outcome = outcome_of_error(reply);
    }
    json_array_clear(seat->awaited);
}

struct outcome seat_wait(struct seat *seat) {
    seat_order_stream(seat);
    /* The stream first: it must come free without any further call into the library. */
    synchronize(seat);
    STEP("coll_group_wait");
    if (seat->group)
        seat_submitted(seat, coll_group_wait(seat->group));
    struct outcome outcome = seat->outcome;
    seat->outcome = (struct outcome){0};
    seat->n_requests = 0;
    return outcome;
}

void check_outcome(struct outcome outcome, coll_status status, unsigned ranks) {
    if (outcome.status != status)
        give_up("expected %s, got %s: %s", coll_status_name(status),
                coll_status_name(outcome.status), outcome.message);
    if (ranks != ANY_RANKS && outcome.ranks != ranks)
        complain("the mask of the ranks at fault is %#x and not %#x in: %s", outcome.ranks, ranks,
                 outcome.message);
}

void await_free_seat(int group_number, int rank) {
    STEP("waiting for a seat to come free");
    for (;; sleep_ms(1)) {
        AUTO_JSON json_t *reply = wire_call(self.wire, "group.info", "{s:o}", "group",
                                            json_sprintf("group-%d", group_number));
        if (json_is_false(json_at(json_array_get(json_at(reply, "result.seats"), rank), "taken")))
            return;
    }
}
