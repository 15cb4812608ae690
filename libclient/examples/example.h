/* What the examples share. */
#pragma once

#include <collclient.h>
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(coll_status status) {
    if (status != COLL_OK)
        errx(EXIT_FAILURE, "%s", coll_last_error());
}

/* Waits for an operation, unless submitting it has failed already. */
static inline coll_status finish(coll_group *group, coll_status submitted) {
    return submitted == COLL_OK ? coll_group_wait(group) : submitted;
}

static inline int parse_number(const char *text) {
    char *end;
    long number = strtol(text, &end, 10);

    if (end == text || *end || number < 0 || number > INT_MAX)
        errx(2, "'%s' is not a number", text);
    return (int)number;
}
