#include "table.h"

#include <err.h>
#include <libsmartcols.h>
#include <stdbool.h>
#include <stdlib.h>

#include "collctl.h"

static void require_memory(bool allocated) {
    if (!allocated)
        errx(EXIT_FAILURE, "out of memory");
}

static void print_scalar(FILE *out, const json_t *value) {
    if (json_is_string(value))
        fputs(json_string_value(value), out);
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "yes" : "no", out);
    else
        json_dumpf(value, out, JSON_ENCODE_ANY | JSON_COMPACT);
}

void print_value(FILE *out, const json_t *value) {
    if (!json_is_array(value)) {
        print_scalar(out, value);
        return;
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        fputs(i > 0 ? "," : "", out);
        print_scalar(out, json_array_get(value, i));
    }
}

static char *cell_text(const struct column *column, const json_t *value) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    require_memory(out);
    if (value)
        (column->print ? column->print : print_value)(out, value);
    if (ftell(out) == 0)
        fputc('-', out);
    require_memory(fclose(out) == 0);
    return text;
}

static const json_t *first_value(const json_t *rows, const char *key) {
    const json_t *value = NULL;
    for (size_t i = 0; !value && i < json_array_size(rows); i++)
        value = json_object_get(json_array_get(rows, i), key);
    return value;
}

static void add_column(struct libscols_table *table, const struct column *column,
                       const json_t *rows) {
    const json_t *sample = first_value(rows, column->key);
    size_t position = scols_table_get_ncols(table);

    if (!sample)
        return;
    require_memory(scols_table_new_column(table, column->heading, 0,
                                          json_is_number(sample) ? SCOLS_FL_RIGHT : 0));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        struct libscols_line *line =
            position == 0 ? scols_table_new_line(table, NULL) : scols_table_get_line(table, i);
        char *text = cell_text(column, json_object_get(json_array_get(rows, i), column->key));
        require_memory(line && scols_line_refer_data(line, position, text) == 0);
    }
}

void table_print(const struct column *columns, const json_t *rows) {
    struct libscols_table *table = scols_new_table();

    require_memory(table);
    scols_table_set_column_separator(table, "  ");
    /* Fitting the terminal would break long names across lines. */
    scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER);
    for (const struct column *column = columns; column->heading; column++)
        add_column(table, column, rows);
    scols_print_table(table);
    scols_unref_table(table);
}

void table_print_of_node(const struct column *columns, const json_t *result, const char *key) {
    const json_t *rows = json_object_get(result, key);

    if (json_array_size(rows) == 0) {
        printf("No %s on node %s.\n", key, text_at(result, "node"));
        return;
    }
    printf("On node %s:\n", text_at(result, "node"));
    table_print(columns, rows);
}
