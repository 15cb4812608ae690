/* Numbers in the form that people read. Each fits a table's column. */
#pragma once

#include <jansson.h>
#include <stdio.h>

void print_bytes(FILE *out, const json_t *bytes);
void print_duration(FILE *out, const json_t *ns);
void print_user(FILE *out, const json_t *uid);

/* From the integers that the libraries report. */
struct version_text {
    char text[64];
};
struct version_text cuda_version_text(long long version);
struct version_text nccl_version_text(long long version);
