/* The limits that docs/protocol.md states. */
#pragma once

#include "protocol/util.h"

#define PROTOCOL_VERSION 1

#define MAX_LINE_BYTES (4 * MiB)
#define MAX_LINE_FDS 253 /* the kernel's SCM_MAX_FD */
#define MAX_NAME_BYTES 255
#define MAX_RANKS 4096
#define MAX_NODES MAX_RANKS
#define MAX_BUNDLE_OPS 4096
#define MAX_FETCH_VALUES 4096
#define MAX_UNFINISHED_OPS 16384
#define MAX_SPARSE_ROWS INT32_MAX
#define MAX_BUFFERED_BYTES (256 * KiB) /* of one send */
#define MAX_BUFFERED_SENDS 256         /* of one seat */

/* Far above any memory, and low enough that sums over all ranks cannot overflow. */
#define MAX_BYTES (UINT64_C(1) << 48)

/* A century: as good as none, and still countable in nanoseconds. */
#define MAX_TIMEOUT_MS (UINT64_C(100) * 365 * 24 * 3600 * 1000)
