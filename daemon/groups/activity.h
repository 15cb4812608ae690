/* What a group's operations have done, as this node saw them: totals, each rank's last operation,
 * and a ring of the recent ones. It begins with the first operation and ends with the group.
 * Recording never fails; without memory it keeps less. */
#pragma once

#include "daemon/groups/group.h"

struct match;
struct request;

void activity_free(struct activity *activity); /* accepts NULL */

/* Both come just before the requests finish. error is NULL for success. */
void activity_note_match(const struct match *match, const struct error *error);
void activity_note_unmatched(const struct request *request, const struct error *error);

/* Adds the rank's last operation, if it has had one. */
void activity_describe_seat(const struct group *group, uint32_t rank, json_t *json);

/* Adds the totals, and whom the group is waiting for. */
void activity_describe(const struct group *group, json_t *json);

/* Each rank's side of the recent operations as they finished, and then of unfinished ones. */
json_t *activity_trace(const struct group *group);
