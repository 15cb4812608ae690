#include "sizes.h"

#include <ctype.h>
#include <string.h>

#include "protocol/util.h"

/* Leaves room to multiply a size by a number of ranks, twice. */
#define MAX_BYTES (MiB * MiB)

bool number_parse(const char *text, size_t min, size_t max, size_t *number) {
    static const char units[] = "KMG";
    size_t scale = 1;
    char *end;

    if (!isdigit((unsigned char)text[0]))
        return false;
    unsigned long long digits = strtoull(text, &end, 10);
    if (*end) {
        const char *unit = strchr(units, toupper((unsigned char)*end));
        if (!unit || end[1])
            return false;
        scale <<= 10 * (unit - units + 1);
    }
    if (digits > max / scale || digits * scale < min)
        return false;
    *number = digits * scale;
    return true;
}

static bool append(struct sizes *sizes, size_t bytes) {
    if (sizes->n == MAX_SIZES)
        return false;
    sizes->bytes[sizes->n++] = bytes;
    return true;
}

static bool append_item(struct sizes *sizes, char *item) {
    size_t first, last, factor = 2;

    if (!number_parse(strsep(&item, ":"), 0, MAX_BYTES, &first))
        return false;
    if (!item)
        return append(sizes, first);
    if (first == 0 || !number_parse(strsep(&item, ":"), first, MAX_BYTES, &last) ||
        (item && !number_parse(item, 2, MiB, &factor)))
        return false;
    for (size_t bytes = first; bytes <= last; bytes *= factor)
        if (!append(sizes, bytes))
            return false;
    return true;
}

bool sizes_parse(const char *text, struct sizes *sizes) {
    AUTO_FREE char *copy = strdup(text);

    sizes->n = 0;
    for (char *rest = copy; rest;)
        if (!append_item(sizes, strsep(&rest, ",")))
            return false;
    return sizes->n > 0;
}
