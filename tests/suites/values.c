/* Published values are colld's own copies, which any member can fetch. */
#include <stdio.h>
#include <string.h>

#include "tests/suites/suites.h"
#include "tests/support/reference.h"
#include "tests/support/seat.h"

enum {
    MAX_FETCHED = 6
};

/* A value's contents follow from its seed and its version, so a reader can tell what it got. */
struct value {
    int rank;
    char name[16];
    coll_dtype dtype;
    size_t count;    /* of rows if it is sparse */
    uint64_t height; /* 0 if it is dense */
    size_t width;
    uint64_t seed;
    /* When fetching: */
    bool by_worker;
    uint64_t min_version;
};

static struct value dense_value(int rank, const char *name, size_t count) {
    struct value value = {.rank = rank, .dtype = COLL_FLOAT32, .count = count, .width = 1};
    snprintf(value.name, sizeof value.name, "%s", name);
    value.seed = hash_bytes(self.seed + rank, name, strlen(name));
    return value;
}

static size_t rows_size(const struct value *value) {
    return value->height ? value->count * sizeof(int64_t) : 0;
}

static size_t data_size(const struct value *value) {
    return value->count * value->width * type_size(value->dtype);
}

static void write_contents(const struct value *value, uint64_t version, uint8_t *rows,
                           uint8_t *data) {
    uint64_t random = derive_seed(value->seed, version);
    for (size_t at = 0; rows && at < rows_size(value); at += sizeof(int64_t))
        memcpy(rows + at, &(int64_t){(int64_t)random_below(&random, value->height)}, 8);
    reference_fill(data, value->count * value->width, value->dtype, COLL_SUM, DATA_ANY_BITS,
                   random);
}

static void submit_publish(struct seat *seat, const struct value *value, struct buffer *rows,
                           struct buffer *data, uint64_t *version) {
    if (!seat->group) {
        json_t *params = json_pack("{s:s, s:o, s:I, s:s}", "name", value->name, "send",
                                   buffer_reference(data, data->data), "count",
                                   (json_int_t)value->count, "dtype", type_name(value->dtype));
        if (rows)
            json_object_update_new(params, json_pack("{s:o, s:I, s:I}", "send_rows",
                                                     buffer_reference(rows, rows->data), "height",
                                                     (json_int_t)value->height, "width",
                                                     (json_int_t)value->width));
        seat_request(seat, "value.publish", params);
    } else if (rows) {
        coll_sparse send = {value->height, value->width, value->count, (int64_t *)rows->data,
                            data->data};
        seat_submitted(seat, coll_publish_sparse(seat->group, value->name, &send, value->dtype,
                                                 version, seat->stream, NULL));
    } else {
        seat_submitted(seat, coll_publish(seat->group, value->name, data->data, value->count,
                                          value->dtype, version, seat->stream, NULL));
    }
}

/* Publishes the contents of that version, declared as `declared`, and reports the version given. */
static struct outcome try_publish(struct seat *seat, const struct value *value,
                                  const struct value *declared, uint64_t *version) {
    uint64_t random = derive_seed(value->seed, *version + 1000);
    AUTO_BUFFER struct buffer *rows =
        value->height ? seat_buffer(seat, rows_size(value), 8, &random) : NULL;
    AUTO_BUFFER struct buffer *data = seat_buffer(seat, data_size(value), 1, &random);
    write_contents(value, *version, rows ? rows->before : NULL, data->before);
    note("%s: publishes %s, %zu x %zu %s, from %s and %s", seat->description, value->name,
         value->count, value->width, type_name(value->dtype), buffer_describe(rows),
         buffer_describe(data));
    seat_dawdle(seat);
    buffer_produce(rows, seat->stream);
    buffer_produce(data, seat->stream);
    *version = 0;
    STEP("publishing");
    submit_publish(seat, declared, rows, data, version);
    seat_order_stream(seat);
    buffer_observe(rows, seat->stream);
    buffer_observe(data, seat->stream);
    struct outcome outcome = seat_wait(seat);
    if (!seat->group)
        *version = integer_at(seat->results, "0.version");
    buffer_expect_unchanged(data);
    buffer_check(data, value->dtype, "the published data", seat->description);
    return outcome;
}

static void publish(struct seat *seat, const struct value *value, uint64_t wanted_version) {
    uint64_t version = wanted_version;
    require_success(try_publish(seat, value, value, &version));
    require_equal(version, wanted_version);
}

struct fetch {
    struct seat *seat;
    const struct value *values;
    size_t n_values;
    struct buffer *recv;
    size_t rows_offsets[MAX_FETCHED], offsets[MAX_FETCHED], size; /* as they must turn out */
    coll_value reports[MAX_FETCHED];
    char workers[MAX_FETCHED][16];
    char description[400];
};

static void lay_out(struct fetch *fetch) {
    for (size_t i = 0; i < fetch->n_values; i++) {
        const struct value *value = &fetch->values[i];
        fetch->rows_offsets[i] = align_up(fetch->size, value->height ? sizeof(int64_t) : 1);
        fetch->offsets[i] =
            align_up(fetch->rows_offsets[i] + rows_size(value), type_size(value->dtype));
        fetch->size = fetch->offsets[i] + data_size(value);
    }
}

static void submit_fetch(struct fetch *fetch) {
    struct seat *seat = fetch->seat;
    struct buffer *recv = fetch->recv;
    if (seat->group) {
        seat_submitted(seat, coll_fetch(seat->group, fetch->reports, fetch->n_values, recv->data,
                                        recv->size, seat->stream, NULL));
        return;
    }
    json_t *list = json_array();
    for (const coll_value *asked = fetch->reports; asked < fetch->reports + fetch->n_values;
         asked++)
        json_array_append_new(
            list,
            json_pack("{s:s, s:s*, s:o*, s:o*}", "name", asked->name, "worker", asked->worker,
                      "rank", asked->worker ? NULL : json_integer(asked->rank), "min_version",
                      asked->min_version ? json_integer((json_int_t)asked->min_version) : NULL));
    seat_request(seat, "value.fetch",
                 json_pack("{s:o, s:o, s:I}", "values", list, "recv",
                           buffer_reference(recv, recv->data), "capacity", (json_int_t)recv->size));
}

/* spare is added to the capacity that the values need, and may be negative. */
static void fetch_start(struct fetch *fetch, struct seat *seat, const struct value *values,
                        size_t n_values, int spare) {
    static uint64_t n_fetches;
    uint64_t random = derive_seed(values[0].seed, n_fetches++);
    *fetch = (struct fetch){seat, values, n_values};
    lay_out(fetch);
    fetch->recv = seat_buffer(seat, fetch->size + spare, 8, &random);
    int length = snprintf(fetch->description, sizeof fetch->description,
                          "%s: fetches %zu bytes (room %zu) into %s:", seat->description,
                          fetch->size, fetch->recv->size, buffer_describe(fetch->recv));
    for (size_t i = 0; i < n_values; i++) {
        snprintf(fetch->workers[i], sizeof fetch->workers[i], "worker-%d", values[i].rank);
        fetch->reports[i] = (coll_value){.rank = values[i].by_worker ? 0 : values[i].rank,
                                         .worker = values[i].by_worker ? fetch->workers[i] : NULL,
                                         .name = values[i].name,
                                         .min_version = values[i].min_version};
        length += snprintf(fetch->description + length, sizeof fetch->description - length,
                           " %d/%s at %zu", values[i].rank, values[i].name, fetch->offsets[i]);
    }
    note("%s", fetch->description);
    seat_dawdle(seat);
    buffer_produce(fetch->recv, seat->stream);
    STEP("fetching");
    submit_fetch(fetch);
}

static uint64_t check_library_report(const struct fetch *fetch, size_t i) {
    const struct value *value = &fetch->values[i];
    const coll_value *report = &fetch->reports[i];
    require_equal(report->dtype, value->dtype);
    require_equal(report->count, value->count * value->width);
    require_equal((uint8_t *)report->data - fetch->recv->data, fetch->offsets[i]);
    require_equal(report->sparse.height, value->height);
    if (value->height) {
        require_equal(report->sparse.width, value->width);
        require_equal(report->sparse.n_rows, value->count);
        require_equal((uint8_t *)report->sparse.rows - fetch->recv->data, fetch->rows_offsets[i]);
        require(report->sparse.values == report->data);
    }
    return report->version;
}

static uint64_t check_bare_report(const struct fetch *fetch, size_t i) {
    const struct value *value = &fetch->values[i];
    const json_t *report = json_array_get(json_at(fetch->seat->results, "0.values"), i);
    require_equal(integer_at(fetch->seat->results, "0.size"), fetch->size);
    require_equal(integer_at(report, "rank"), value->rank);
    require(strcmp(string_at(report, "worker"), fetch->workers[i]) == 0);
    require(strcmp(string_at(report, "name"), value->name) == 0);
    require(strcmp(string_at(report, "dtype"), type_name(value->dtype)) == 0);
    require_equal(integer_at(report, "count"), value->count * value->width);
    require_equal(integer_at(report, "offset"), fetch->offsets[i]);
    if (value->height) {
        require_equal(integer_at(report, "height"), value->height);
        require_equal(integer_at(report, "width"), value->width);
        require_equal(integer_at(report, "rows"), value->count);
        require_equal(integer_at(report, "rows_offset"), fetch->rows_offsets[i]);
    }
    return integer_at(report, "version");
}

/* Checks the contents against the versions that were reported, which it leaves in the reports. */
static struct outcome fetch_finish(struct fetch *fetch) {
    struct seat *seat = fetch->seat;
    AUTO_BUFFER struct buffer *recv = fetch->recv;
    seat_order_stream(seat);
    buffer_observe(recv, seat->stream);
    struct outcome outcome = seat_wait(seat);
    if (outcome.status == COLL_OK) {
        memcpy(recv->expected, recv->seen, fetch->size); /* the padding may hold anything */
        for (size_t i = 0; i < fetch->n_values; i++) {
            uint64_t version =
                seat->group ? check_library_report(fetch, i) : check_bare_report(fetch, i);
            write_contents(&fetch->values[i], version, recv->expected + fetch->rows_offsets[i],
                           recv->expected + fetch->offsets[i]);
            fetch->reports[i].version = version;
        }
    }
    buffer_check(recv, COLL_UINT8, "recv", fetch->description);
    return outcome;
}

static struct outcome try_fetch(struct seat *seat, const struct value *value, int spare) {
    struct fetch fetch;
    fetch_start(&fetch, seat, value, 1, spare);
    return fetch_finish(&fetch);
}

static uint64_t fetch_version(struct seat *seat, const struct value *value) {
    struct fetch fetch;
    fetch_start(&fetch, seat, value, 1, 0);
    require_success(fetch_finish(&fetch));
    return fetch.reports[0].version;
}

static struct value draw_value(const struct seat *seat, int rank, int number) {
    struct value value = dense_value(rank, (char[]){(char)('a' + number), '\0'}, 0);
    uint64_t random = hash_bytes(value.seed, seat->name, strlen(seat->name));
    value.dtype = (coll_dtype)random_below(&random, N_TYPES);
    if (one_in(&random, 2)) {
        value.height = random_size(&random, UINT64_C(1) << 40);
        value.width = random_size(&random, 40);
    }
    size_t max_count = seat->max_bytes / 2 / (value.width * type_size(value.dtype));
    value.count = one_in(&random, 8) ? 0 : random_size(&random, max_count);
    return value;
}

static void values_arrive_in_the_order_asked(void) {
    enum {
        N_EACH = 4
    };
    for (int round = 0; round < (gpu ? 2 : 6); round++) {
        AUTO_SEAT struct seat *seat = seat_take_own(round);
        for (int number = 0; number < N_EACH; number++) {
            struct value value = draw_value(seat, seat->rank, number);
            publish(seat, &value, 1);
        }
        uint64_t random = derive_seed(self.seed, round * MAX_RANKS + seat->rank);
        for (size_t n_values = 1; n_values <= MAX_FETCHED; n_values++) {
            struct value values[MAX_FETCHED];
            for (size_t i = 0; i < n_values; i++) {
                int rank = (int)random_below(&random, seat->size);
                values[i] = draw_value(seat, rank, (int)random_below(&random, N_EACH));
                values[i].by_worker = one_in(&random, 2);
            }
            struct fetch fetch;
            fetch_start(&fetch, seat, values, n_values, n_values % 2 ? 0 : 100);
            require_success(fetch_finish(&fetch));
            for (size_t i = 0; i < n_values; i++)
                require_equal(fetch.reports[i].version, 1);
        }
    }
}

static void a_fetch_waits_for_the_version_it_asks_for(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct value value = dense_value(0, "weights", 1000);
    static const uint64_t min_versions[] = {0, 3};
    uint64_t version = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(min_versions); i++) {
        value.min_version = min_versions[i];
        value.by_worker = i == 0;
        uint64_t awaited = MAX(value.min_version, 1);
        meet();
        if (seat->rank != 0)
            require_equal(fetch_version(seat, &value), awaited);
        while (seat->rank == 0 && version < awaited) {
            sleep_ms(20);
            publish(seat, &value, ++version);
        }
    }
}

static void require_working_epoch(struct seat *seat) {
    if (seat->group)
        seat_submitted(seat, coll_barrier(seat->group, NULL));
    else
        seat_request(seat, "barrier", json_object());
    require_success(seat_wait(seat));
}

static void require_absent(struct seat *seat, const struct value *value) {
    seat_set_timeout(seat, 30);
    require_failure(try_fetch(seat, value, 0), COLL_TIMEOUT, ANY_RANKS);
    seat_set_timeout(seat, 0);
}

static void failures_of_values_break_no_epoch(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct value value = dense_value(seat->rank, "weights", 1000);
    require_absent(seat, &value);

    publish(seat, &value, 1);
    struct outcome outcome = try_fetch(seat, &value, -1);
    require_failure(outcome, COLL_INVALID, ANY_RANKS);
    require_equal(outcome.needed, data_size(&value));

    struct value of_nobody = dense_value(seat->size, "weights", 1000);
    require_failure(try_fetch(seat, &of_nobody, 0), COLL_INVALID, ANY_RANKS);

    struct value tall = value, declared = value;
    tall.height = 1000000;
    declared.height = 1000;
    require_failure(try_publish(seat, &tall, &declared, &(uint64_t){2}), COLL_INVALID, ANY_RANKS);
    require_equal(fetch_version(seat, &value), 1);
    require_working_epoch(seat);
}

static bool drop(struct seat *seat, const char *name) {
    if (seat->group) {
        coll_status status = coll_drop(seat->group, name);
        require(status == COLL_OK || status == COLL_NOT_FOUND);
        return status == COLL_OK;
    }
    AUTO_JSON json_t *reply =
        wire_call(self.wire, "value.drop", "{s:s, s:s}", "group", seat->name, "name", name);
    require(json_at(reply, "result") || strcmp(reply_kind(reply), "not_found") == 0);
    return json_at(reply, "result") != NULL;
}

static void a_dropped_value_is_gone_and_its_versions_are_not_reused(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct value value = dense_value(0, "weights", 100000);
    publish(seat, &value, 1);
    publish(seat, &value, 2);
    require_equal(status_number("values.count"), 1);
    require_equal(status_number("values.bytes"), data_size(&value));

    require(drop(seat, "weights"));
    require(!drop(seat, "weights"));
    require_equal(status_number("values.count"), 0);
    require_equal(status_number("values.bytes"), 0);
    require_absent(seat, &value);

    uint64_t version = 0;
    require_success(try_publish(seat, &value, &value, &version));
    require(version > 2);
}

static void a_value_outlives_its_publisher(void) {
    enum {
        READER,
        PUBLISHER,
        SUCCESSOR
    };
    struct value value = dense_value(PUBLISHER, "state", 100000);
    if (self.index == PUBLISHER) {
        publish(seat_take(0, PUBLISHER, 2), &value, 1);
        die();
    }
    meet();
    if (self.index == SUCCESSOR)
        await_free_seat(0, PUBLISHER);
    AUTO_SEAT struct seat *seat = seat_take(0, self.index == READER ? READER : PUBLISHER, 2);
    value.by_worker = self.index == READER;
    require_equal(fetch_version(seat, &value), 1);
    meet();
    if (self.index == SUCCESSOR)
        publish(seat, &value, 2);
    value.min_version = 2;
    require_equal(fetch_version(seat, &value), 2);
}

static void a_reader_never_sees_a_mixture_of_versions(void) {
    const uint64_t last = gpu ? 12 : 30;
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct value value = dense_value(0, "weights", 500000);
    for (uint64_t version = 0; version < last;) {
        if (seat->rank == 0) {
            publish(seat, &value, ++version);
        } else {
            value.min_version = version;
            version = fetch_version(seat, &value);
            require(version >= value.min_version);
        }
    }
}

const struct scenario values_scenarios[] = {
    SCENARIO(values_arrive_in_the_order_asked, "aa", STYLE_PLAIN),
    SCENARIO(values_arrive_in_the_order_asked, "aa", STYLE_BARE),
    SCENARIO(values_arrive_in_the_order_asked, "aaaa", STYLE_ANY),
    SCENARIO(values_arrive_in_the_order_asked, "ab", STYLE_NO_COPY),
    SCENARIO(values_arrive_in_the_order_asked, "abab", STYLE_ANY),
    SCENARIO(a_fetch_waits_for_the_version_it_asks_for, "aa", STYLE_PLAIN),
    SCENARIO(a_fetch_waits_for_the_version_it_asks_for, "aa", STYLE_BARE),
    SCENARIO(failures_of_values_break_no_epoch, "aa", STYLE_PLAIN),
    SCENARIO(failures_of_values_break_no_epoch, "aa", STYLE_STAGED),
    SCENARIO(failures_of_values_break_no_epoch, "aa", STYLE_BARE),
    SCENARIO(a_dropped_value_is_gone_and_its_versions_are_not_reused, "a", STYLE_PLAIN),
    SCENARIO(a_dropped_value_is_gone_and_its_versions_are_not_reused, "a", STYLE_BARE),
    SCENARIO(a_reader_never_sees_a_mixture_of_versions, "aaa", STYLE_PLAIN),
    SCENARIO(a_reader_never_sees_a_mixture_of_versions, "aaa", STYLE_ANY),
    SCENARIO(a_reader_never_sees_a_mixture_of_versions, "aba", STYLE_NO_COPY),
    SCENARIO(a_value_outlives_its_publisher, "aaa", STYLE_PLAIN),
    {0},
};
