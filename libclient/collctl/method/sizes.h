/* Numbers and lists of sizes, as they are written on a command line. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MAX_SIZES 256

struct sizes {
    size_t n;
    size_t bytes[MAX_SIZES];
};

/* A whole number from min to max, with an optional K, M or G for powers of 1024. */
bool number_parse(const char *text, size_t min, size_t max, size_t *number);

/* A comma-separated list of SIZE and FIRST:LAST[:FACTOR]; the factor is 2 by default. */
bool sizes_parse(const char *text, struct sizes *sizes);
