/* The threads that combine host memory. One thread starts and tests work, and never blocks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/combine/combine.h"

struct pool;
struct pool_work;

/* 0 threads picks a number from the cores that the process may use. NULL, with errno, on failure.
 */
struct pool *pool_new(unsigned n_threads);
void pool_free(struct pool *pool); /* no work may be unfinished; accepts NULL */
unsigned pool_threads(const struct pool *pool);
const char *pool_vector_instructions(const struct pool *pool); /* such as "avx512" */

/* Starts the combines, which stay valid until the work has finished. Returns NULL if they have
 * finished already: what is quicker done than handed over is done by the caller. */
struct pool_work *pool_combine(struct pool *pool, const struct combine *combines, size_t n);

/* Runs a slow function on one of the threads, while combines go on. NULL as above. */
struct pool_work *pool_call(struct pool *pool, void (*function)(void *), void *argument);

/* True once the work has finished and its stores are visible to all; that frees it. May spend a few
 * microseconds on the work itself. */
bool pool_test(struct pool *pool, struct pool_work *work);
