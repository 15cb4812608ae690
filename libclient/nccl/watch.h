/* What programs cannot be relied on to do: end after a failure that holds their stream, and see
 * their buffered sends delivered before they exit. */
#pragma once

#include "libclient/nccl/result.h"

/* Does nothing if the process is being watched already. */
ncclResult_t watch_start(void);

uint64_t watch_grace_ms(void);
