/* Captured operations. colld holds their descriptions, and a graph starts them by writing their
 * number into a cell. Two events put a seat's replays and its other operations into one order. */
#pragma once

#include "libclient/src/gpu/journey.h"

/* Makes a replay of each seat's flights, and adds it to the journey. */
bool replays_arm(struct journey *journey, struct error *error);
void replays_write_triggers(struct journey *journey, struct leg *leg);

/* Ties the replays, with the submission's flights, to their graph; or else gives them up. */
bool replays_keep(struct journey *journey, struct error *error);
void replays_cancel(struct journey *journey);

/* Around a seat's operations on the leg, if the seat has graphs. */
bool replays_order_before(const coll_group *group, const struct leg *leg, struct error *error);
bool replays_order_after(const coll_group *group, const struct leg *leg, struct error *error);

/* Locked. Frees those whose graphs are gone, or all. True if no graph is left. */
bool replays_sweep(coll_client *client, bool all);
