/* Asking colld one question, and reading the answer. */
#include <err.h>

#include "collctl.h"

int exit_status_for(coll_status status) {
    if (status == COLL_OK)
        return EXIT_SUCCESS;
    return status == COLL_UNAVAILABLE ? EXIT_NO_DAEMON : EXIT_REFUSED;
}

int query(const struct invocation *invocation, const char *method, const json_t *params,
          json_t **result) {
    AUTO_FREE char *request = params ? json_dumps(params, JSON_COMPACT) : NULL;
    AUTO_FREE char *reply = NULL;
    coll_client *client = NULL;
    json_error_t error;

    coll_status status = coll_connect(invocation->socket, &client);
    if (status == COLL_OK)
        status = coll_call(client, method, request, &reply);
    if (status != COLL_OK)
        warnx("%s", coll_last_error());
    coll_disconnect(client);
    if (status != COLL_OK)
        return exit_status_for(status);

    *result = json_loads(reply, 0, &error);
    if (!*result) {
        warnx("cannot read the reply to %s: %s", method, error.text);
        return EXIT_REFUSED;
    }
    return EXIT_SUCCESS;
}

int query_and_print(const struct invocation *invocation, const char *method, const json_t *params,
                    void (*print_text)(const json_t *result)) {
    json_auto_t *result = NULL;

    int status = query(invocation, method, params, &result);
    if (status == EXIT_SUCCESS)
        (invocation->json ? print_json : print_text)(result);
    return status;
}

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

long long integer_at(const json_t *object, const char *key) {
    return (long long)json_number_value(json_object_get(object, key));
}
