/* Log lines on standard error. Under systemd they carry the level in the journal's form. */
#pragma once

#include <syslog.h>

#include "protocol/util.h"

void log_line(int level, const char *format, ...) PRINTF(2, 3);
