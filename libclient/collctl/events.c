/* collctl events [GROUP]. */
#include <err.h>
#include <string.h>
#include <time.h>

#include "collctl.h"

static bool shows_past;

static error_t parse_option(int key, char *text, struct argp_state *state) {
    if (key != 'p')
        return ARGP_ERR_UNKNOWN;
    shows_past = true;
    return 0;
}

static const struct argp_option options[] = {
    {"past", 'p', NULL, 0, "Print the events that colld has kept, and end"},
    {0},
};

const struct argp events_argp = {options, parse_option,
                                 .doc = "\vWith --json, each event is one line."};

static void print_event(const json_t *event) {
    long long ms = integer_at(event, "time_ms");
    const char *group = text_at(event, "group");
    AUTO_FREE char *message = strdup(text_at(event, "message"));
    char clock[32] = "";
    struct tm local;

    if (localtime_r(&(time_t){ms / 1000}, &local))
        strftime(clock, sizeof(clock), "%F %T", &local);
    if (!message)
        errx(EXIT_FAILURE, "out of memory");
    text_defuse(message); /* a reason for aborting can be another user's text */
    printf("%s.%03lld  %s  %-14s  %s%s%s\n", clock, ms % 1000, text_at(event, "node"),
           text_at(event, "event"), group, *group ? ": " : "", message);
}

static void print_events(const struct invocation *invocation, const json_t *news) {
    json_t *event;
    size_t i;

    json_array_foreach(json_object_get(news, "events"), i, event) {
        const char *group = text_at(event, "group");
        if (invocation->operand && *group && strcmp(group, invocation->operand) != 0)
            continue;
        json_object_set(event, "node", json_object_get(news, "node"));
        (invocation->json ? print_json_line : print_event)(event);
    }
}

/* Asks for what follows the place, and moves it on. */
static int print_next(const struct invocation *invocation, coll_client *client, long long *place) {
    json_auto_t *params = json_pack("{sI}", "offset", *place), *news = NULL;

    int status = query_on(client, "event.wait", params, &news);
    if (status != EXIT_SUCCESS)
        return status;
    if (integer_at(news, "missed") && !shows_past)
        warnx("fell behind, and missed up to %lld events", integer_at(news, "missed"));
    print_events(invocation, news);
    *place = integer_at(news, "next");
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_REFUSED;
}

int command_events(const struct invocation *invocation) {
    AUTO_DISCONNECT coll_client *client = NULL;
    json_auto_t *now = NULL;

    int status = query_connect(invocation, &client);
    if (status == EXIT_SUCCESS)
        status = query_on(client, "event.wait", NULL, &now);
    query_is_patient = true;
    long long end = integer_at(now, "next"), place = shows_past ? 0 : end;
    while (status == EXIT_SUCCESS && (!shows_past || place < end))
        status = print_next(invocation, client, &place);
    return status;
}
