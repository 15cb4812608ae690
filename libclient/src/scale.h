/* The operators that stand for scaled sums. */
#pragma once

#include "libclient/src/client.h"

/* Sets the operation's operator, and its scale if it has one. */
bool scale_resolve(coll_client *client, coll_op given, struct task *task, struct error *error);
