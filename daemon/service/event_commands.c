/* event.wait. Nothing is pushed: a client gets one reply for each request that it makes. */
#include <inttypes.h>
#include <utlist.h>

#include "daemon/events.h"
#include "daemon/service/commands.h"

struct event_wait {
    struct reply *reply;
    uint64_t place;
    struct event_wait *prev, *next;
};

static struct event_wait *waits;

static void answer(struct reply *reply, uint64_t place) {
    command_answer_as_node(&(struct command){.reply = reply},
                           events_to_json(place, reply->connection->holder.identity));
}

void event_wait_end(struct connection *connection) {
    AUTO_FREE struct event_wait *wait = TAKE(connection->event_wait);
    if (!wait)
        return;
    DL_DELETE(waits, wait);
    answer(wait->reply, wait->place);
}

static void end_waits_with_news(void) {
    struct event_wait *wait, *next;
    DL_FOREACH_SAFE(waits, wait, next)
        if (events_seek(&wait->place, wait->reply->connection->holder.identity))
            event_wait_end(wait->reply->connection);
}

bool event_wait_command(struct command *command, struct error *error) {
    struct connection *connection = command->connection;
    bool has_offset = command->params.present & P(OFFSET);
    uint64_t offset = has_offset ? command->params.offset : events_end();

    if (offset > events_end())
        return error_set(error, ERROR_INVALID, "\"offset\" is beyond the next event, %" PRIu64,
                         events_end());
    if (connection->event_wait)
        return error_set(error, ERROR_EXISTS, "this connection is waiting for events already");
    if (!has_offset || offset < events_end() || !connection->source) {
        answer(command->reply, offset);
        return true;
    }
    struct event_wait *wait = malloc(sizeof(*wait));
    if (!wait)
        return error_no_memory(error);
    *wait = (struct event_wait){command->reply, offset};
    DL_APPEND(waits, wait);
    connection->event_wait = wait;
    events_watch(end_waits_with_news);
    return true;
}
