/* The application's GPU allocations that colld has mapped. They are known by CUDA's buffer ids,
 * which unlike addresses are never used again. */
#pragma once

#include "libclient/src/gpu/lane.h"

/* Sets *region, with one more user, to a mapping that covers the array; or to NULL if the memory
 * turns out not to be exportable. */
bool export_use(const struct lane *lane, const struct array *array, struct region **region,
                struct error *error);

/* Registers an allocation of the library's own, whose base and size the region has. */
bool export_own(const struct lane *lane, struct region *region, struct error *error);

/* With `setup` held. Releases those whose memory the application has freed. */
void exports_sweep(coll_client *client);
void exports_free(struct gpu_state *state);
