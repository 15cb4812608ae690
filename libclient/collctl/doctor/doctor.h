/* collctl doctor: checks that each end in a finding, and in advice where something should change.
 */
#pragma once

#include "libclient/collctl/collctl.h"

enum verdict {
    VERDICT_OK,
    VERDICT_NOTE, /* nothing is wrong, but there is a choice to know of */
    VERDICT_WARNING,
    VERDICT_FAILED
};

struct doctor {
    const struct invocation *invocation;
    json_t *status, *cluster, *limits, *gpus; /* colld's answers */
    json_t *checks;
    bool has_failed;
};

/* advice may be NULL. */
void doctor_report(struct doctor *doctor, const char *check, enum verdict verdict,
                   const char *advice, const char *format, ...) PRINTF(5, 6);

void doctor_check_node(struct doctor *doctor);

/* Returns how many GPUs are ready. */
size_t doctor_check_gpus(struct doctor *doctor);
