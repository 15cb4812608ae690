/* Splitting a group by colour and key. Either every rank gets its seat, or none does. */
#pragma once

#include "protocol/error.h"

/* The ledger entry that rank 0's node makes once the ranks have met. */
void split_apply(const json_t *entry, uint32_t origin);
