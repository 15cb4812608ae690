/* Memory kept back for the few small things that cannot be refused, such as a hash table's buckets
 * or a note that a seat is free. Everything that a client asks for fails with `limit` instead. */
#pragma once

#include "protocol/error.h"
#include "protocol/spares.h"

/* Never NULL. The result is freed with free(). */
__attribute__((returns_nonnull)) void *reserve_malloc(size_t size);

/* For talking to clients, so that they can be told what has failed. The first gives up the spares
 * and a piece, but none that reserve_malloc() may need. The second allocates with its help. */
bool reserve_lend(void);
void *reserve_try_malloc(size_t size);
void reserve_free(void *memory);

/* Refuses what would use up the loans for good. */
bool reserve_check(struct error *error);

/* Sets aside again what has been used. */
void reserve_refill(void);

/* For what every operation needs. They are given up when there is none. */
extern struct spares spares;
