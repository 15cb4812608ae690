/* Memory kept back for the few small things that cannot be refused, such as a hash table's buckets
 * or a note that a seat is free. Everything that a client asks for fails with `limit` instead. */
#pragma once

#include <stddef.h>

/* Never NULL. The result is freed with free(). */
__attribute__((returns_nonnull)) void *reserve_malloc(size_t size);

/* Sets aside again what has been used. */
void reserve_refill(void);
