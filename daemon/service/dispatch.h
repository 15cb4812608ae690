/* From a line to the command or operation that it names. */
#pragma once

#include "daemon/service/connection.h"

void dispatch_line(struct connection *connection, struct line *line);

/* Goes on with an interrupted batch unless the connection is paused, or gives it up. */
void dispatch_rest_of_batch(struct connection *connection);
void dispatch_end_batch(struct connection *connection);
