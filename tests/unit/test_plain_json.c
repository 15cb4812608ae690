/* Whatever the quick reader accepts, jansson reads the same. */
#include <string.h>

#include "protocol/plain_json.h"
#include "protocol/util.h"
#include "tests/support/random.h"
#include "tests/unit/unit.h"

#define N_MUTANTS 100000

static const char *const plain[] = {
    "{\"jsonrpc\":\"2.0\",\"id\":7,\"params\":{\"send\":{\"buffer\":1,\"offset\":0},\"a\":\"\"}}\n",
    " [ {\"a\" : -12, \"b\": [true, false, null, []], \"c\": {}}, 999999999999999999 ]\r\n",
    "[[[[[[[[0]]]]]]]]",
};

static bool is_read_alike(const char *text, size_t length) {
    AUTO_FREE char *exact = memcpy(malloc(length), text, length); /* so that ASan sees overruns */
    json_auto_t *quick = plain_json_read(exact, length);
    json_auto_t *full = json_loadb(exact, length, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);

    if (quick && !json_equal(quick, full))
        fail_msg("%.*s", (int)length, text);
    return quick;
}

static void reads_plain_text(void **state) {
    for (size_t i = 0; i < ARRAY_LENGTH(plain); i++)
        assert_true(is_read_alike(plain[i], strlen(plain[i])));
}

static void leaves_the_rest_to_jansson(void **state) {
    static const char *const others[] = {"{\"a\":1,\"a\":2}",
                                         "[01]",
                                         "[1.5]",
                                         "[1e3]",
                                         "[- 1]",
                                         "[-]",
                                         "[1,]",
                                         "{\"a\":1,}",
                                         "[1]x",
                                         "[9223372036854775808]",
                                         "[\"\\n\"]",
                                         "[\"\xc3\xa9\"]",
                                         "[\"\xff\"]",
                                         "[[[[[[[[[0]]]]]]]]]"};

    for (size_t i = 0; i < ARRAY_LENGTH(others); i++)
        assert_false(is_read_alike(others[i], strlen(others[i])));
}

static void agrees_on_damaged_text(void **state) {
    static const char alphabet[] = "{}[]\",:-019.eE\\ \t\nabtfn\x7f\x80\x1f"; /* and NUL */
    uint64_t seed = 1;
    unsigned n_read = 0;

    for (int i = 0; i < N_MUTANTS; i++) {
        char text[256];
        size_t length =
            (size_t)(stpcpy(text, plain[random_below(&seed, ARRAY_LENGTH(plain))]) - text);
        for (uint64_t edits = 1 + random_below(&seed, 3); edits; edits--) {
            size_t at = random_below(&seed, length), gone = random_below(&seed, 2);
            size_t added = gone ? random_below(&seed, 2) : 1;
            memmove(text + at + added, text + at + gone, length - at - gone);
            memset(text + at, alphabet[random_below(&seed, sizeof(alphabet))], added);
            length += added - gone;
        }
        n_read += is_read_alike(text, one_in(&seed, 8) ? 1 + random_below(&seed, length) : length);
    }
    assert_in_range(n_read, N_MUTANTS / 50, N_MUTANTS / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_plain_text),
        cmocka_unit_test(leaves_the_rest_to_jansson),
        cmocka_unit_test(agrees_on_damaged_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
