#include "protocol/base64.h"

#include <string.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(const void *data, size_t size, char *text) {
    const unsigned char *bytes = data;
    size_t length = BASE64_TEXT_SIZE(size) - 1;

    memset(text, '=', length);
    text[length] = '\0';
    for (size_t bit = 0; bit < size * 8; bit += 6) {
        size_t i = bit / 8;
        unsigned pair = (unsigned)bytes[i] << 8 | (i + 1 < size ? bytes[i + 1] : 0);
        *text++ = digits[pair >> (10 - bit % 8) & 63];
    }
}

bool base64_decode(const char *text, void *data, size_t size) {
    unsigned char *bytes = data;
    size_t n_digits = strspn(text, digits);

    if (strlen(text) != BASE64_TEXT_SIZE(size) - 1 || n_digits != (size * 8 + 5) / 6 ||
        text[n_digits + strspn(text + n_digits, "=")] != '\0')
        return false;
    for (size_t i = 0; i < size; i++) {
        const char *at = text + i * 8 / 6;
        long pair = (strchr(digits, at[0]) - digits) << 6 | (strchr(digits, at[1]) - digits);
        bytes[i] = (unsigned char)(pair >> (4 - i * 8 % 6));
    }
    return true;
}
