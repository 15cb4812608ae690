#include "pattern.h"

#include <math.h>
#include <string.h>

#include "team.h"

#define PERIOD 4093
#define MAX_SCALE 2
#define MAX_DOUBLINGS 3 /* 8 is the largest product that every type holds */

struct pattern {
    coll_dtype dtype;
    coll_op op;
    bool scaled;
    int ranks;
    size_t element_size;
    uint64_t tolerance; /* of a reduction, in units of the last place */
    char periods[];     /* the reduction's, then each rank's */
};

struct float_format {
    int exponent_bits;
    int fraction_bits;
};

/* All zero for integers. */
static struct float_format format_of(coll_dtype dtype) {
    static const struct float_format formats[] = {
        [COLL_FLOAT16] = {5, 10},  [COLL_BFLOAT16] = {8, 7},    [COLL_FLOAT32] = {8, 23},
        [COLL_FLOAT64] = {11, 52}, [COLL_FLOAT8_E4M3] = {4, 3}, [COLL_FLOAT8_E5M2] = {5, 2},
    };
    return formats[dtype];
}

static bool is_float(coll_dtype dtype) {
    return format_of(dtype).exponent_bits != 0;
}

/* The type holds every whole number up to this one. */
static int exact_limit(coll_dtype dtype) {
    int bits =
        is_float(dtype) ? format_of(dtype).fraction_bits + 1 : (int)coll_dtype_size(dtype) * 8 - 2;
    return 1 << MIN(bits, 20);
}

/* For values that are finite and not negative. Integers truncate and floats round to nearest. */
static uint64_t bits_of(coll_dtype dtype, double value) {
    if (!is_float(dtype) || value == 0)
        return (uint64_t)value;
    struct float_format format = format_of(dtype);
    int least_exponent = 2 - (1 << (format.exponent_bits - 1));
    int exponent = MAX(ilogb(value), least_exponent);
    /* The significand's leading one carries into the exponent field. */
    return ((uint64_t)(exponent - least_exponent) << format.fraction_bits) +
           (uint64_t)rint(ldexp(value, format.fraction_bits - exponent));
}

static uint64_t bits_at(const struct pattern *pattern, const char *data, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, data + index * pattern->element_size, pattern->element_size);
    return bits;
}

static int input_of(const struct pattern *pattern, int rank, size_t index) {
    uint64_t random = pattern_hash(rank, index);
    int limit = exact_limit(pattern->dtype) / (pattern->scaled ? MAX_SCALE : 1);
    /* Where a narrow type cannot hold a share of every rank, the ranks take turns. */
    int turn = (int)((rank + index) % pattern->ranks), sharing = MIN(pattern->ranks, limit);

    switch (pattern->op) {
    case COLL_MIN:
    case COLL_MAX:
        return (int)(random % (limit + 1));
    case COLL_PROD:
        return turn < MAX_DOUBLINGS ? 1 + (int)(random % 2) : 1;
    default:
        return turn < sharing ? (int)(random % (limit / sharing + 1)) : 0;
    }
}

static double fold(coll_op op, double a, double b) {
    switch (op) {
    case COLL_MIN:
        return MIN(a, b);
    case COLL_MAX:
        return MAX(a, b);
    case COLL_PROD:
        return a * b;
    default:
        return a + b;
    }
}

static size_t offset_of(const struct pattern *pattern, int source, size_t index) {
    return ((size_t)(source - PATTERN_REDUCED) * PERIOD + index) * pattern->element_size;
}

static void generate(struct pattern *pattern, size_t index) {
    double reduced = 0;

    for (int rank = 0; rank < pattern->ranks; rank++) {
        double value = input_of(pattern, rank, index);
        pattern_encode(pattern->dtype, value, pattern->periods + offset_of(pattern, rank, index));
        value *= pattern->scaled ? pattern_scale(rank) : 1;
        reduced = rank == 0 ? value : fold(pattern->op, reduced, value);
    }
    pattern_encode(pattern->dtype, pattern->op == COLL_AVG ? reduced / pattern->ranks : reduced,
                   pattern->periods + offset_of(pattern, PATTERN_REDUCED, index));
}

struct pattern *pattern_new(coll_dtype dtype, coll_op op, bool scaled, int ranks) {
    size_t element_size = coll_dtype_size(dtype);
    struct pattern *pattern =
        team_allocate(1, sizeof(*pattern) + element_size * PERIOD * (ranks + 1));

    *pattern = (struct pattern){dtype, op, scaled, ranks, element_size};
    /* The one inexact case: an average may be a sum of rounded quotients. */
    if (op == COLL_AVG && is_float(dtype) && !powerof2(ranks))
        pattern->tolerance = MIN(ranks, 8);
    for (size_t index = 0; index < PERIOD; index++)
        generate(pattern, index);
    return pattern;
}

void pattern_free(struct pattern *pattern) {
    free(pattern);
}

int pattern_scale(int rank) {
    return MAX_SCALE - rank % MAX_SCALE;
}

uint64_t pattern_hash(int rank, uint64_t index) {
    const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = (index * TEAM_MAX_RANKS + rank + 1) * golden_ratio;
    return ((mixed ^ (mixed >> 29)) * golden_ratio) >> 32;
}

void pattern_encode(coll_dtype dtype, double value, void *element) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is the low bytes");
    uint64_t bits = bits_of(dtype, value);
    memcpy(element, &bits, coll_dtype_size(dtype));
}

void pattern_fill(const struct pattern *pattern, int source, size_t from, void *data,
                  size_t count) {
    for (size_t done = 0, length; done < count; done += length) {
        size_t index = (from + done) % PERIOD;
        length = MIN(count - done, PERIOD - index);
        memcpy((char *)data + done * pattern->element_size,
               pattern->periods + offset_of(pattern, source, index),
               length * pattern->element_size);
    }
}

static size_t count_different(const struct pattern *pattern, const char *expected, const char *data,
                              size_t count, uint64_t tolerance) {
    size_t different = 0;

    if (memcmp(expected, data, count * pattern->element_size) == 0)
        return 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t a = bits_at(pattern, expected, i), b = bits_at(pattern, data, i);
        different += MAX(a, b) - MIN(a, b) > tolerance;
    }
    return different;
}

size_t pattern_count_wrong(const struct pattern *pattern, int source, size_t from, const void *data,
                           size_t count) {
    size_t wrong = 0;

    for (size_t done = 0, length; done < count; done += length) {
        size_t index = (from + done) % PERIOD;
        length = MIN(count - done, PERIOD - index);
        wrong += count_different(pattern, pattern->periods + offset_of(pattern, source, index),
                                 (const char *)data + done * pattern->element_size, length,
                                 source == PATTERN_REDUCED ? pattern->tolerance : 0);
    }
    return wrong;
}

size_t pattern_count_wrong_sum(const struct pattern *pattern, const int *sources, size_t n_sources,
                               size_t from, const void *data, size_t count) {
    size_t wrong = 0;

    if (n_sources == 1)
        return pattern_count_wrong(pattern, sources[0], from, data, count);
    for (size_t i = 0; i < count; i++) {
        double sum = 0;
        for (size_t source = 0; source < n_sources; source++)
            sum += input_of(pattern, sources[source], (from + i) % PERIOD);
        wrong += bits_at(pattern, data, i) != bits_of(pattern->dtype, sum);
    }
    return wrong;
}
