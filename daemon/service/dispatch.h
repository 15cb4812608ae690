/* From a line to the command or operation that it names. */
#pragma once

#include "daemon/service/connection.h"

void dispatch_line(struct connection *connection, struct line *line);
