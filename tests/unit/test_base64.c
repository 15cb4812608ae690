#include "protocol/base64.h"
#include "protocol/util.h"
#include "tests/support/random.h"
#include "tests/unit/unit.h"

static void matches_rfc_4648(void **state) {
    static const char *const texts[] = {"",         "Zg==",     "Zm8=",    "Zm9v",
                                        "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy"};
    for (size_t size = 0; size < ARRAY_LENGTH(texts); size++) {
        char text[BASE64_TEXT_SIZE(6)], bytes[6];
        base64_encode("foobar", size, text);
        assert_string_equal(text, texts[size]);
        assert_true(base64_decode(texts[size], bytes, size));
        assert_memory_equal(bytes, "foobar", size);
    }
}

static void uses_the_standard_alphabet(void **state) {
    char text[BASE64_TEXT_SIZE(3)];
    base64_encode("\xfb\xef\xff", 3, text);
    assert_string_equal(text, "++//");
}

static void restores_any_bytes(void **state) {
    uint64_t seed = 1;
    for (size_t size = 1; size <= 200; size++) {
        AUTO_FREE unsigned char *bytes = malloc(size);
        AUTO_FREE unsigned char *decoded = malloc(size);
        AUTO_FREE char *text = malloc(BASE64_TEXT_SIZE(size));
        for (size_t i = 0; i < size; i++)
            bytes[i] = (unsigned char)random_next(&seed);
        base64_encode(bytes, size, text);
        assert_true(base64_decode(text, decoded, size));
        assert_memory_equal(decoded, bytes, size);
    }
}

static void refuses_other_sizes_and_malformed_text(void **state) {
    static const char *const not_two_bytes[] = {
        "", "Zg==", "Zm9v", "Zm8", "Zm8==", "Zm=8", "=Zm8", "Zm-=", "Zm8 ", "Zm8=\n"};
    char bytes[2];
    for (size_t i = 0; i < ARRAY_LENGTH(not_two_bytes); i++)
        if (base64_decode(not_two_bytes[i], bytes, sizeof(bytes)))
            fail_msg("\"%s\" was accepted", not_two_bytes[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_rfc_4648),
        cmocka_unit_test(uses_the_standard_alphabet),
        cmocka_unit_test(restores_any_bytes),
        cmocka_unit_test(refuses_other_sizes_and_malformed_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
