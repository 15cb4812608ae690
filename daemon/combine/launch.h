/* Combines on the GPU of the current context. Functions return a cudaError_t. */
#pragma once

#include <stddef.h>

#include "daemon/combine/combine.h"

#ifdef __cplusplus
extern "C" {
#endif

struct launcher;

/* Loads every kernel, so that no later launch synchronises the context. */
int launcher_new(void *stream, struct launcher **result);
void launcher_free(struct launcher *launcher); /* accepts NULL */

/* Queues the combines in as few launches as their types allow, without waiting for the stream; the
 * array may be reused on return. Pointers are to device memory or mapped host memory. */
int launcher_combine(struct launcher *launcher, const struct combine *combines, size_t n);

uint64_t launcher_launches(const struct launcher *launcher);

#ifdef __cplusplus
}
#endif
