/* The seats of one group that this process holds, through whichever clients.
 *
 * A context's streams share hardware queues, so a stream that waits for another seat of the process
 * can block the very stream that it waits for. */
#pragma once

#include "libclient/src/group.h"

/* Locked. Unseats the client's handles that this one replaces, as colld has. */
bool household_enter(coll_group *group);
void household_leave(coll_group *group);

enum company {
    COMPANY_NONE,
    COMPANY_ACTIVE,
    COMPANY_IDLE /* a seat has submitted nothing, and was last used by the calling thread */
};

/* Whether the operation needs a seat of this process that is not part of its submission and may be
 * using the same context. */
enum company household_company(const struct task *task);

/* Counts a wait on the operation's stream, or ends that. It is counted before the operation looks
 * for company, so that of it and a seat that is joining, at least one sees the other. */
void household_note_wait(struct task *task, bool waits);

/* Fails if a wait in the seat's context was queued without knowing of the seat. */
bool household_check_in_time(const coll_group *group, struct error *error);

void households_before_fork(void);
void households_after_fork(bool in_child);
