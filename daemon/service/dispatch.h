/* From a line to the command or operation that it names. */
#pragma once

#include "daemon/service/connection.h"

void dispatch_line(struct connection *connection, struct line *line);

/* A batch is served a request at a time. False if there is none, or the connection is paused. */
bool dispatch_next_of_batch(struct connection *connection);
void dispatch_end_batch(struct connection *connection);
