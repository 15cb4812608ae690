/* Host combines and merges against the reference, and how the pool shares its threads. */
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/combine/pool.h"
#include "daemon/combine/tiling.h"
#include "tests/combine/reference.h"
#include "tests/combine/scenarios.h"

#define N_THREADS 5

static struct pool *pool;

static void finish(struct pool_work *work) {
    while (work && !pool_test(pool, work))
        sched_yield();
}

static struct batch *expected_from(const struct batch *batch) {
    struct batch *expected = batch_copy(batch);
    for (size_t i = 0; i < batch->n; i++)
        reference_combine(&expected->combines[i]);
    return expected;
}

static void check_instructions(const struct batch *batch, const struct batch *expected,
                               const struct instruction_set *instructions, bool streaming) {
    struct batch *actual = batch_copy(batch);
    for (const struct combine *combine = actual->combines; combine < actual->combines + actual->n;
         combine++)
        host_combine(instructions, combine, 0, combine->count * dtype_size(combine->dtype),
                     streaming);
    if (memcmp(actual->arena, expected->arena, actual->size) != 0)
        print_error("with %s%s\n", instructions->name, streaming ? ", streaming" : "");
    assert_batches_equal(actual, expected);
    batch_free(actual);
}

void check_batch(const struct batch *batch) {
    struct batch *expected = expected_from(batch), *actual = batch_copy(batch);
    for (unsigned rank = 0; instruction_set_at(rank); rank++) {
        check_instructions(batch, expected, instruction_set_at(rank), false);
        check_instructions(batch, expected, instruction_set_at(rank), true);
    }
    finish(pool_combine(pool, actual->combines, actual->n));
    assert_batches_equal(actual, expected);
    batch_free(actual);
    batch_free(expected);
}

void check_merge(const struct merge *merge) {
    assert_merges_agree(merge, host_merge, reference_merge);
}

/* Worked out from the formats' definitions, so that they check the reference as well. */
static void known_results(void **state) {
    static const struct {
        enum dtype dtype;
        enum op op;
        uint32_t divisor;
        uint64_t first, second, result;
    } cases[] = {
        {DTYPE_INT8, OP_SUM, 2, 100, 101, 0xe5}, /* wraps to -55, then -27 */
        {DTYPE_INT8, OP_SUM, 200, 0x80, 0, 0},
        {DTYPE_UINT8, OP_SUM, 200, 250, 0, 1},
        {DTYPE_FLOAT16, OP_SUM, 1, 0x7bff, 0x4c00, 0x7c00},  /* 65504 + 16 ties to infinity */
        {DTYPE_FLOAT16, OP_SUM, 2, 0x7bff, 0x7bff, 0x7bff},  /* no overflow on the way */
        {DTYPE_BFLOAT16, OP_SUM, 1, 0x3f80, 0x3b80, 0x3f80}, /* 1 + 2^-8 ties to even */
        {DTYPE_FLOAT32, OP_SUM, 1, 0x7f800000, 0xff800000, 0x7fffffff},
        {DTYPE_FLOAT32, OP_SUM, 1, 1, 1, 2},
        {DTYPE_FLOAT32, OP_MIN, 1, 0, 0x80000000, 0},
        {DTYPE_FLOAT32, OP_MAX, 1, 0xffc00000, 0xbf800000, 0xbf800000},
        {DTYPE_FLOAT8_E4M3, OP_SUM, 1, 0xfe, 0xfe, 0xfe},
        {DTYPE_FLOAT8_E4M3, OP_SUM, 1, 0xff, 0x38, 0x7f},
        {DTYPE_FLOAT8_E5M2, OP_SUM, 1, 0x7c, 0x3c, 0x7b},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        uint64_t result = 0;
        void *sources[] = {(void *)&cases[i].first, (void *)&cases[i].second}, *target = &result;
        struct combine combine = {cases[i].dtype, cases[i].op, cases[i].divisor, 2, 1, 1,
                                  sources,        &target};
        assert_null(pool_combine(pool, &combine, 1));
        assert_int_equal(result, cases[i].result);
        reference_combine(&combine);
        assert_int_equal(result, cases[i].result);
    }
}

static void an_element_becomes_a_scale(void **state) {
    assert_int_equal(scale_from_element(DTYPE_INT8, &(int8_t){-3}).integer, -3);
    assert_int_equal(scale_from_element(DTYPE_UINT32, &(uint32_t){UINT32_MAX}).integer, UINT32_MAX);
    assert_int_equal(scale_from_element(DTYPE_INT64, &(int64_t){INT64_MIN}).integer, INT64_MIN);
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++) {
        if (!dtype_is_float(dtype))
            continue;
        uint64_t element = reference_encode(dtype, -0.375);
        union scale scale = scale_from_element(dtype, &element);
        assert_true((dtype == DTYPE_FLOAT64 ? scale.float64 : scale.float32) == -0.375);
    }
}

static void an_empty_list_has_finished(void **state) {
    assert_null(pool_combine(pool, NULL, 0));
}

/* Only the pages around the 32-bit boundary are ever touched. */
static void offsets_beyond_32_bits(void **state) {
    const uint64_t boundary = UINT64_C(1) << 32, count = boundary + 1000;
    uint8_t *bytes = mmap(NULL, count, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(bytes, MAP_FAILED);
    memset(bytes + boundary - 1000, 3, 2000);
    void *buffers[] = {bytes, bytes};
    struct combine combine = {DTYPE_UINT8, OP_PROD, 1, 2, 1, count, buffers, buffers};
    uint64_t traffic = combine_traffic(&combine), last = (traffic - 1) / TILE_TRAFFIC;
    tiling_run(&(struct tiling){instruction_set_at(0), &combine, 1, false, &traffic}, last - 1, 2);
    for (uint64_t i = boundary - 1000; i < count; i++)
        assert_int_equal(bytes[i], 9);
    munmap(bytes, count);
}

static void work_larger_than_the_cache(void **state) {
    check_shapes(&(struct shape){DTYPE_INT64, OP_SUM, 2, 6, 600001, .layout = SAME_SKEW}, 1);
}

/* More than the crew has slots for, in place so that a tile that ran twice would show. */
static void many_works_finish_in_any_order(void **state) {
    struct batch *actual[40], *expected[ARRAY_LENGTH(actual)];
    struct pool_work *works[ARRAY_LENGTH(actual)];
    for (size_t i = 0; i < ARRAY_LENGTH(actual); i++) {
        struct shape shape = {DTYPE_INT64,     OP_SUM, 2, 2, 10000 + random_below(30000),
                              .in_place = true};
        actual[i] = batch_new(&shape, 1);
        expected[i] = expected_from(actual[i]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(actual); i++)
        works[i] = pool_combine(pool, actual[i]->combines, 1);
    for (size_t i = ARRAY_LENGTH(actual); i-- > 0;) {
        finish(works[i]);
        assert_batches_equal(actual[i], expected[i]);
        batch_free(actual[i]);
        batch_free(expected[i]);
    }
}

static void work_finishes_whether_threads_spin_or_sleep(void **state) {
    static uint32_t totals[64 * KiB], ones[ARRAY_LENGTH(totals)];
    for (size_t i = 0; i < ARRAY_LENGTH(ones); i++)
        ones[i] = 1;
    void *buffers[] = {totals, ones};
    struct combine add = {DTYPE_UINT32, OP_SUM, 1, 2, 1, ARRAY_LENGTH(totals), buffers, buffers};
    const unsigned rounds = 200;
    for (unsigned round = 0; round < rounds; round++) {
        struct pool_work *work = pool_combine(pool, &add, 1);
        usleep(random_below(400));
        finish(work);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(totals); i++)
        assert_int_equal(totals[i], rounds);
}

static void wait_for_post(void *semaphore) {
    sem_wait(semaphore);
}

static void combines_go_on_during_a_call(void **state) {
    sem_t release;
    sem_init(&release, 0, 0);
    struct pool_work *call = pool_call(pool, wait_for_post, &release);
    check_shapes(&(struct shape){DTYPE_INT32, OP_SUM, 2, 2, 100000}, 1);
    assert_false(pool_test(pool, call));
    sem_post(&release);
    finish(call);
    sem_destroy(&release);
}

static void read_signal_mask(void *mask) {
    pthread_sigmask(SIG_SETMASK, NULL, mask);
}

static void only_the_threads_block_signals(void **state) {
    sigset_t mask;
    finish(pool_call(pool, read_signal_mask, &mask));
    assert_true(sigismember(&mask, SIGTERM) && sigismember(&mask, SIGCHLD));
    read_signal_mask(&mask);
    assert_false(sigismember(&mask, SIGTERM));
}

static void a_pool_describes_itself(void **state) {
    assert_int_equal(pool_threads(pool), N_THREADS);
    assert_string_equal(pool_vector_instructions(pool), instruction_set_at(0)->name);
    struct pool *automatic = pool_new(0);
    assert_in_range(pool_threads(automatic), 1, sysconf(_SC_NPROCESSORS_ONLN));
    pool_free(automatic);
}

static int start_pool(void **state) {
    pool = pool_new(N_THREADS);
    return pool ? 0 : -1;
}

static int stop_pool(void **state) {
    pool_free(pool);
    return 0;
}

#define HOST_TEST_LIST(X)                          \
    X(known_results)                               \
    X(an_element_becomes_a_scale)                  \
    X(an_empty_list_has_finished)                  \
    X(offsets_beyond_32_bits)                      \
    X(work_larger_than_the_cache)                  \
    X(many_works_finish_in_any_order)              \
    X(work_finishes_whether_threads_spin_or_sleep) \
    X(combines_go_on_during_a_call)                \
    X(only_the_threads_block_signals)              \
    X(a_pool_describes_itself)

int main(void) {
    const struct CMUnitTest tests[] = {SCENARIO_LIST(SEEDED_TEST) HOST_TEST_LIST(SEEDED_TEST)};
    return cmocka_run_group_tests_name("combine", tests, start_pool, stop_pool);
}
