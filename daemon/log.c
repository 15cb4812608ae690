#include "daemon/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "protocol/util.h"

void log_line(int level, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    /* Messages quote clients, who must not be able to forge lines or steer a terminal. */
    text_defuse(text);
    const char *label = level <= LOG_ERR ? "error: " : level == LOG_WARNING ? "warning: " : "";
    if (getenv("JOURNAL_STREAM"))
        fprintf(stderr, "<%d>%s\n", level, text);
    else
        fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, label, text);
}
