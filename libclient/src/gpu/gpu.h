/* What the rest of the library asks of CUDA. Without the toolkit, absent.c refuses GPU memory. */
#pragma once

#include "libclient/src/submission.h"

/* Whether the application has loaded the driver; there is no GPU memory before it has. */
bool driver_is_loaded(void);
bool gpu_is_in_use(void);

/* Makes the array an ARRAY_GPU if it is one. The error completes the array's name. */
bool gpu_identify(struct array *array, coll_stream stream, struct error *error);

/* For a submission of which some operations are on streams. */
bool gpu_submit(struct submission *submission, struct error *error);

bool gpu_register(coll_group *group, struct array *array, struct error *error);

/* False if an export that overlaps the range is in use. */
bool gpu_unregister(coll_client *client, const void *memory, size_t size);

/* Of the graph launches so far. After the wait, what colld has said about them has been read. It
 * ends early if a failure holds a stream. */
bool gpu_replays_are_over(coll_group *group);
bool gpu_await_replays(coll_group *group, struct error *error);

/* Locked. NULL if there is none. */
struct flight *gpu_find_replayed(coll_client *client, uint64_t number, uint64_t cell);

/* Memory that a stream or a graph may still use is left where it is, the ring's included. */
void gpu_close(coll_client *client, bool streams_are_done);
