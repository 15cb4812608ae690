/* uthash, which would otherwise end the process when memory runs out. */
#pragma once

#include "daemon/reserve.h"

#define uthash_malloc(size) reserve_malloc(size)
#include <uthash.h>
