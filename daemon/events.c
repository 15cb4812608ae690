#include "daemon/events.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "daemon/groups/epoch.h"
#include "ipc/spin.h"

#define EVENTS_KEPT 2048
#define MOST_EVENTS_IN_REPLY 256
#define MESSAGE_BYTES 1100

struct event {
    uint64_t time_ms;
    const char *kind;
    const char *group; /* in `message`'s allocation; NULL for one that all may see */
    struct ownership owner;
    int rank; /* -1 unless it concerns a seat */
    pid_t pid;
    char message[];
};

static struct event *events[EVENTS_KEPT]; /* NULL where memory had run out */
static uint64_t n_events;
static void (*on_event)(void);

static void record(const char *kind, const struct group *group, const struct member *member,
                   const char *message) {
    size_t length = strlen(message) + 1, name_length = group ? strlen(group->name) + 1 : 0;
    struct event *event = malloc(sizeof(*event) + length + name_length);
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (event) {
        *event = (struct event){.time_ms = now.tv_sec * 1000 + now.tv_nsec / MILLISECOND,
                                .kind = kind,
                                .rank = member ? (int)member->rank : -1,
                                .pid = member ? member->pid : 0};
        memcpy(event->message, message, length);
    }
    if (event && group) {
        event->group = memcpy(event->message + length, group->name, name_length);
        event->owner = group->owner;
    }
    free(events[n_events % EVENTS_KEPT]);
    events[n_events++ % EVENTS_KEPT] = event;
    if (on_event)
        on_event();
}

void event_of_node(const char *kind, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    record(kind, NULL, NULL, message);
}

void event_of_group(const struct group *group, const char *kind, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    record(kind, group, NULL, message);
}

void event_of_member(const struct member *member, const char *kind, const char *what) {
    const char *node = node_name(member_node(member)); /* gone once the cluster is */
    char message[MESSAGE_BYTES];

    snprintf(message, sizeof(message), "rank %u %s (process %d on %s, epoch %" PRIu64 ")",
             member->rank, what, member->pid, node ? node : "another node", member->epoch->number);
    record(kind, member->group, member, message);
}

uint64_t events_end(void) {
    return n_events;
}

static uint64_t oldest_kept(void) {
    return n_events - MIN(n_events, EVENTS_KEPT);
}

bool events_seek(uint64_t *place, struct identity identity) {
    for (*place = MAX(*place, oldest_kept()); *place < n_events; ++*place) {
        const struct event *event = events[*place % EVENTS_KEPT];
        if (event && (!event->group || identity_may_see(identity, event->owner)))
            return true;
    }
    return false;
}

static json_t *event_to_json(const struct event *event) {
    json_t *json = json_pack("{so ss ss* ss}", "time_ms", json_uint(event->time_ms), "event",
                             event->kind, "group", event->group, "message", event->message);
    if (event->rank >= 0)
        json_object_update_new(json, json_pack("{si si}", "rank", event->rank, "pid", event->pid));
    return json;
}

json_t *events_to_json(uint64_t place, struct identity identity) {
    uint64_t missed = oldest_kept() - MIN(place, oldest_kept());
    json_t *list = json_array();

    for (int n = 0; n < MOST_EVENTS_IN_REPLY && events_seek(&place, identity); n++)
        json_array_append_new(list, event_to_json(events[place++ % EVENTS_KEPT]));
    return json_pack("{so so so}", "events", list, "next", json_uint(place), "missed",
                     json_uint(missed));
}

void events_watch(void (*watcher)(void)) {
    on_event = watcher;
}
