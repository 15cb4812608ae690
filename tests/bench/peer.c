#include "peer.h"

#include <stdarg.h>
#include <stdio.h>

#include "libclient/collctl/collctl.h"

void peer_parse_options(int argc, char **argv) {
    argp_err_exit_status = EXIT_USAGE;
    if (argc != 4 || argv[1][0] == '-') {
        argp_parse(&bench_argp, argc, argv, 0, NULL, NULL);
        return;
    }
    /* RANKS BUDGET_MS SIZE is short for a start-up alone. */
    char *words[] = {argv[0], "-n", argv[1], "--budget", argv[2], "-s", argv[3], "-ostartup", NULL};
    argp_parse(&bench_argp, ARRAY_LENGTH(words) - 1, words, 0, NULL, NULL);
}

void peer_report_version(const char *format, ...) {
    char version[64];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(version, sizeof(version), format, arguments);
    va_end(arguments);
    printf("{\"version\": \"%s\"}\n", version);
    fflush(stdout);
}

void peer_report_row(const struct row *row) {
    printf("{\"row\": %zu, \"operation\": \"%s\", \"size\": %zu, \"time_us\": %.3f, "
           "\"wrong\": %zu, \"iterations\": %zu}\n",
           row->index, row->spec.operation->name, row->size, row->measurement.time_us,
           row->measurement.wrong, row->measurement.iterations);
    fflush(stdout);
}
