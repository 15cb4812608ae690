/* GPU memory returns to the card only once colld has unmapped it. An allocator that frees in order
 * to try again cannot wait for libcollclient to notice, so the calls that free are wrapped. */
#pragma once

#include <collclient.h>

/* Evaluates to the result of `release`. That waits for operations that still use the memory, so
 * what they kept mapped can go afterwards. */
#define AROUND_FREE(memory, size, release)                 \
    __extension__({                                        \
        bool is_unmapped_ = coll_unregister(memory, size); \
        __typeof__(release) outcome_ = (release);          \
        if (!is_unmapped_)                                 \
            coll_unregister(memory, size);                 \
        outcome_;                                          \
    })
