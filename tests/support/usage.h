/* What another process holds, as /proc shows it. Each is 0 once it has gone. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Leaves out the event loop's timer, which it opens at the first deadline and keeps. */
int64_t usage_descriptors(pid_t pid);

/* Clients' memory is always shared, while the private mappings follow the allocator's whims. */
int64_t usage_shared_mappings(pid_t pid);

/* A size in its status file, such as "VmSize" or "RssAnon". */
int64_t usage_bytes(pid_t pid, const char *field);
