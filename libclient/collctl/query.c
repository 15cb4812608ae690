/* Asking colld one question, and reading the answer. */
#include <err.h>
#include <signal.h>
#include <unistd.h>

#include "collctl.h"
#include "method/sizes.h"

#define ANSWER_SECONDS 20

bool query_is_patient;

static void give_up(int signal_number) {
    static const char message[] =
        "collctl: colld does not answer; it is stopped, or still starting. See its log.\n";
    ssize_t written = write(STDERR_FILENO, message, sizeof(message) - 1);
    (void)written;
    _exit(EXIT_NO_DAEMON);
}

void query_start_clock(void) {
    signal(SIGALRM, give_up);
    alarm(query_is_patient ? 0 : ANSWER_SECONDS);
}

int exit_status_for(coll_status status) {
    if (status == COLL_OK)
        return EXIT_SUCCESS;
    return status == COLL_UNAVAILABLE ? EXIT_NO_DAEMON : EXIT_REFUSED;
}

static int complain(coll_status status) {
    if (status != COLL_OK)
        warnx("%s", coll_last_error());
    return exit_status_for(status);
}

int query_connect(const struct invocation *invocation, coll_client **client) {
    query_start_clock();
    coll_status status = coll_connect(invocation->socket, client);
    alarm(0);
    return complain(status);
}

int query_on(coll_client *client, const char *method, const json_t *params, json_t **result) {
    AUTO_FREE char *request = params ? json_dumps(params, JSON_COMPACT) : NULL;
    AUTO_FREE char *reply = NULL;
    json_error_t error;

    query_start_clock();
    int status = complain(coll_call(client, method, request, &reply));
    alarm(0);
    if (status != EXIT_SUCCESS)
        return status;

    *result = json_loads(reply, 0, &error);
    if (!*result) {
        warnx("cannot read the reply to %s: %s", method, error.text);
        return EXIT_REFUSED;
    }
    return EXIT_SUCCESS;
}

int query(const struct invocation *invocation, const char *method, const json_t *params,
          json_t **result) {
    AUTO_DISCONNECT coll_client *client = NULL;

    int status = query_connect(invocation, &client);
    return status == EXIT_SUCCESS ? query_on(client, method, params, result) : status;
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

void print_json_line(const json_t *value) {
    json_dumpf(value, stdout, JSON_COMPACT | JSON_REAL_PRECISION(9));
    putchar('\n');
}

json_t *text_argument(const char *what, const char *text) {
    json_t *json = json_string(text);
    if (!json)
        errx(EXIT_USAGE, "%s must be UTF-8", what);
    return json;
}

size_t number_argument(const char *what, const char *text, size_t min, size_t max) {
    size_t number;
    if (!number_parse(text, min, max, &number))
        errx(EXIT_USAGE, "%s must be a number from %zu to %zu, not '%s'", what, min, max, text);
    return number;
}

json_t *group_params(const char *name) {
    return json_pack("{so}", "group", text_argument("a group's name", name));
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

long long integer_at(const json_t *object, const char *key) {
    const json_t *number = json_object_get(object, key);
    return json_is_integer(number) ? json_integer_value(number)
                                   : (long long)json_real_value(number);
}

bool flag_at(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}
