/* What the C peers share. They are back ends of collctl bench and take its options, apart from
 * those that place ranks. Each result is a line of JSON for compare.py. */
#pragma once

#include "libclient/collctl/bench/series.h"

/* Fills in bench_options. Exits on a usage error. */
void peer_parse_options(int argc, char **argv);

void peer_report_version(const char *format, ...) PRINTF(1, 2);
void peer_report_row(const struct row *row);
