/* Lists of JSON objects as tables for people. */
#pragma once

#include <jansson.h>
#include <stdio.h>

struct column {
    const char *heading; /* NULL ends a list of columns */
    const char *key;
    void (*print)(FILE *out, const json_t *value); /* print_value by default */
};

/* A column that no row has a value for is left out. Numbers are aligned to the right; a name stays
 * text even if it is all digits. */
void table_print(const struct column *columns, const json_t *rows);

/* The list `key` of a result under a line that names the result's node, or a line that says that
 * the node has none. */
void table_print_of_node(const struct column *columns, const json_t *result, const char *key);

/* Strings as they are, booleans as yes or no, and lists separated by commas. */
void print_value(FILE *out, const json_t *value);
