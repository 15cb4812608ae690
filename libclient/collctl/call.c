/* collctl call METHOD [JSON]. */
#include <err.h>

#include "collctl.h"

const struct argp call_argp = {
    .doc = "\vJSON is the object of parameters. `collctl call help' lists the methods. Seats and "
           "buffers last only as long as the call's connection.\n\n"
           "Example: collctl call group.lookup '{\"group\": \"train\", \"rank\": 0}'"};

int command_call(const struct invocation *invocation) {
    query_is_patient = true;
    json_auto_t *method = text_argument("METHOD", invocation->operand), *params = NULL;
    json_error_t error;

    if (invocation->second_operand) {
        params = json_loads(invocation->second_operand, JSON_REJECT_DUPLICATES, &error);
        if (!json_is_object(params)) {
            warnx("JSON must be an object%s%s", params ? "" : ": ", params ? "" : error.text);
            return EXIT_USAGE;
        }
    }
    return query_and_print(invocation, json_string_value(method), params, print_json);
}
