/* What has lately happened to groups, seats, GPUs and the cluster. There is one ring for all
 * readers, each of which keeps its own place, so a reader costs nothing by falling behind. */
#pragma once

#include "daemon/groups/member.h"

void event_of_node(const char *kind, const char *format, ...) PRINTF(2, 3);
void event_of_group(const struct group *group, const char *kind, const char *format, ...)
    PRINTF(3, 4);

/* `what` completes "rank 3 ...". */
void event_of_member(const struct member *member, const char *kind, const char *what);

/* The number that the next event will have. */
uint64_t events_end(void);

/* Moves *place to the next event that the client may see. False if that is the end. */
bool events_seek(uint64_t *place, struct identity identity);

/* Some of those from `place` on, with the place to go on from. */
json_t *events_to_json(uint64_t place, struct identity identity);

/* Called after each event. */
void events_watch(void (*watcher)(void));
