/* Base64 (RFC 4648, padded) for values of a known size. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define BASE64_TEXT_SIZE(bytes) (((bytes) + 2) / 3 * 4 + 1)

void base64_encode(const void *data, size_t size, char *text);

/* False unless the text is exactly size bytes. */
bool base64_decode(const char *text, void *data, size_t size);
