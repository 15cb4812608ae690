#include "daemon/service/ring.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <utlist.h>

#include "daemon/groups/epoch.h"
#include "daemon/log.h"
#include "daemon/service/cards.h"
#include "daemon/service/commands.h"
#include "daemon/service/config.h"
#include "daemon/service/loop.h"

/* A ring goes to sleep once it has been silent for this many polls of any ring. The more are awake
 * the sooner that is, so their number stays small and idle clients cost busy ones nothing. */
#define MOST_EMPTY_POLLS 100000

#define ENTRIES_PER_TURN 128

/* A cell whose `replay` word is being watched. */
struct trigger {
    struct trigger *prev, *next;
    struct ring *ring;
    uint32_t cell;
    unsigned n_replays;
};

/* Operations that a graph starts each time it writes their number to a trigger. */
struct replay {
    uint32_t id;
    UT_hash_handle hh;
    struct trigger *trigger;
    struct charge charge;
    uint64_t armed_at;
    uint32_t n;
    struct {
        struct description *description;
        uint32_t n_in_cell;
    } ops[];
};

struct ring {
    struct connection *connection;
    struct buffer *buffer;
    struct ring_memory *memory;
    uint32_t consumed, notices;
    bool is_awake, is_closed;
    bool has_news;
    uint32_t empty_polls;
    uint64_t replayed_in_pass;
    struct ring *prev, *next;
    struct description *slots[RING_SLOTS];
    struct call *calls[RING_CELLS];
    struct trigger *triggers[RING_CELLS];
    struct replay *replays; /* by id */
};

static struct ring *awake_rings;
static uint32_t n_awake;
static struct trigger *triggers;
static uint64_t pass; /* over the triggers, in which each ring gets one replay */

void ring_wake(struct ring *ring) {
    if (!ring || ring->is_awake || ring->is_closed)
        return;
    ring->is_awake = true;
    ring->empty_polls = 0;
    atomic_store(&ring->memory->daemon_asleep, 0);
    DL_APPEND(awake_rings, ring);
    n_awake++;
}

static void stop_watching(struct ring *ring) {
    if (ring->is_awake)
        DL_DELETE(awake_rings, ring);
    n_awake -= ring->is_awake;
    ring->is_awake = false;
}

static void replay_free(struct replay *replay) {
    struct trigger *trigger = replay->trigger;
    if (trigger)
        HASH_DEL(trigger->ring->replays, replay);
    if (trigger && --trigger->n_replays == 0) {
        trigger->ring->triggers[trigger->cell] = NULL;
        DL_DELETE(triggers, trigger);
        free(trigger);
    }
    charge_refund(&replay->charge);
    for (uint32_t i = 0; i < replay->n; i++)
        description_unref(replay->ops[i].description);
    free(replay);
}

void ring_close(struct ring *ring) {
    struct error error;
    if (!ring)
        return;
    stop_watching(ring);
    ring->is_closed = true;
    for (size_t slot = 0; slot < RING_SLOTS; slot++)
        description_unref(TAKE(ring->slots[slot]));
    error_set(&error, ERROR_ABORTED, "the connection has been closed");
    while (ring->replays)
        replay_free(ring->replays);
    for (size_t cell = 0; cell < RING_CELLS; cell++)
        if (ring->calls[cell])
            call_abandon(ring->calls[cell], &error);
}

void ring_free(struct ring *ring) {
    if (ring)
        buffer_unref(ring->buffer);
    free(ring);
}

bool ring_is_in(const struct ring *ring, const struct buffer *buffer) {
    return ring && ring->buffer == buffer;
}

static bool check_index(const struct ring *ring, const char *name, uint64_t index, uint64_t n,
                        struct error *error) {
    if (!ring)
        return error_set(error, ERROR_INVALID, "\"%s\" needs a ring: call ring.open first", name);
    return index < n || error_set(error, ERROR_INVALID, "\"%s\" must be below %" PRIu64, name, n);
}

bool ring_claim_cell(struct ring *ring, uint64_t cell, struct call *call, struct error *error) {
    if (!check_index(ring, "cell", cell, RING_CELLS, error))
        return false;
    if (ring->calls[cell])
        return error_set(error, ERROR_INVALID, "\"cell\" %" PRIu64 " is in use", cell);
    ring->calls[cell] = call;
    return true;
}

/* Looking for a sleeper takes a fence, which would make each client's word wait for the last. */
static void wake_client(void *context) {
    struct ring *ring = context;
    ring->has_news = true;
    connection_touch(ring->connection);
}

void ring_pass_on_news(struct ring *ring) {
    if (!ring || !ring->has_news)
        return;
    ring->has_news = false;
    if (sleeper_needs_wakeup(&ring->memory->client_asleep))
        channel_queue_wakeup(&ring->connection->channel);
}

struct rounds ring_rounds(struct ring *ring, uint32_t cell) {
    return (struct rounds){&ring->memory->cells[cell], wake_client, ring};
}

void ring_notify(const struct call *call, const char *method, json_t *params) {
    struct ring *ring = call->connection->ring;
    json_object_set_new(params, "cell", json_integer(call->cell));
    if (call->replay)
        json_object_set_new(params, "replay", json_uint(call->replay));
    connection_send(ring->connection,
                    json_pack("{ss ss so}", "jsonrpc", "2.0", "method", method, "params", params),
                    -1);
    atomic_store(&ring->memory->notices, ++ring->notices);
}

static uint32_t hints_for(const struct call *call) {
    const struct epoch *epoch = call->member->epoch;
    /* Other nodes' daemons may serve the same card. */
    if (!epoch || epoch->has_other_nodes)
        return HINT_SPREAD;
    return (cards_are_exclusive(call->connection->cards) ? HINT_ALONE : 0) |
           (gpu_set_size(epoch->gpus) > 1 ? HINT_SPREAD : 0);
}

void ring_release_cell(const struct call *call, const struct error *error) {
    struct ring *ring = call->connection->ring;
    int64_t cell = call->cell;

    if (error)
        ring_notify(call, "failure", json_pack("{so}", "error", error_to_json(error)));
    ring->calls[cell] = NULL;
    atomic_store_explicit(&ring->memory->cells[cell].takes_long, 0, memory_order_relaxed);
    atomic_store_explicit(&ring->memory->cells[cell].hints, error ? 0 : hints_for(call),
                          memory_order_relaxed);
    if (!error || !atomic_load(&ring->memory->cells[cell].holds))
        atomic_store_explicit(&ring->memory->cells[cell].done, error ? CELL_FAILED : CELL_FINISHED,
                              memory_order_release);
    wake_client(ring);
}

/* Without a cell to report through, nothing is left but to end the connection. */
static void give_up(struct ring *ring, const struct error *error) {
    log_line(LOG_WARNING, "disconnecting process %d, whose ring is corrupt: %s",
             ring->connection->holder.pid, error->message);
    ring->is_closed = true;
    shutdown(ring->connection->channel.fd, SHUT_RDWR);
}

/* replay is NULL for an entry of the ring. */
static void start(struct ring *ring, struct description *description, const uint64_t *offsets,
                  uint32_t cell, uint32_t n_in_cell, bool is_ready, const struct replay *replay) {
    struct call *call = cell < RING_CELLS ? ring->calls[cell] : NULL;
    struct error error;

    if (!call || call->n_added == call->n_ops)
        call = call_new(ring->connection, NULL, cell, n_in_cell, &error);
    if (!call) {
        give_up(ring, &error);
        return;
    }
    call->replay = replay ? replay->id : 0;
    call->came_ready = is_ready;
    call_start(call, description, offsets, replay ? ORIGIN_REPLAY : ORIGIN_RING,
               replay ? replay->armed_at : UINT64_MAX);
}

static void start_entry(struct ring *ring, const volatile struct ring_entry *entry) {
    uint32_t slot = entry->slot, n_ops = entry->n_ops;
    bool is_ready = n_ops & ENTRY_IS_READY;
    struct description *description = slot < RING_SLOTS ? ring->slots[slot] : NULL;
    uint64_t offsets[N_ROLES];

    n_ops &= ~ENTRY_IS_READY;
    if (!description || n_ops < 1 || n_ops > MAX_BUNDLE_OPS) {
        struct error error;
        error_set(&error, ERROR_INVALID, "an entry has slot %u and %u operations", slot, n_ops);
        give_up(ring, &error);
        return;
    }
    for (enum role role = 0; role < N_ROLES; role++)
        offsets[role] = description->operands[role].offset;
    offsets[ROLE_SEND] = entry->send_offset;
    offsets[ROLE_RECV] = entry->recv_offset;
    start(ring, description, offsets, entry->cell, n_ops, is_ready, NULL);
}

bool ring_drain(struct ring *ring) {
    if (!ring)
        return false;
    struct connection *connection = ring->connection;
    uint32_t first = ring->consumed;

    while (!ring->is_closed && ring->consumed - first < ENTRIES_PER_TURN) {
        volatile struct ring_entry *entry = &ring->memory->entries[ring->consumed % RING_ENTRIES];
        if (atomic_load(&entry->sequence) != ring->consumed + 1)
            break;
        if ((int32_t)(entry->after_line - (uint32_t)connection->channel.lines_taken) > 0) {
            loop_expect_input();
            break;
        }
        if (connection_is_full(connection) || connection->batch.requests) {
            connection->is_stalled = true;
            break;
        }
        start_entry(ring, entry);
        ring->consumed++;
    }
    if (ring->consumed == first)
        return false;
    atomic_store_explicit(&ring->memory->consumed, ring->consumed, memory_order_release);
    return true;
}

static struct replay *find_replay(const struct ring *ring, uint32_t id) {
    struct replay *replay = NULL;
    if (ring)
        HASH_FIND(hh, ring->replays, &id, sizeof(id), replay);
    return replay;
}

static bool poll_trigger(const struct trigger *trigger) {
    struct ring *ring = trigger->ring;
    _Atomic uint32_t *word = &ring->memory->cells[trigger->cell].replay;
    uint32_t id = atomic_load(word);

    if (!id || ring->is_closed || ring->replayed_in_pass == pass ||
        connection_is_full(ring->connection))
        return false;
    /* An entry that still waits for its line may have been written before the graph was launched.
     */
    ring_drain(ring);
    if (atomic_load(&ring->memory->entries[ring->consumed % RING_ENTRIES].sequence) ==
        ring->consumed + 1)
        return false;
    atomic_store(word, 0);
    ring->replayed_in_pass = pass;
    const struct replay *replay = find_replay(ring, id);
    if (!replay) {
        struct error error;
        error_set(&error, ERROR_INVALID, "replay %u is not armed", id);
        give_up(ring, &error);
    }
    for (uint32_t i = 0; replay && i < replay->n && !ring->is_closed; i++)
        start(ring, replay->ops[i].description, NULL, (uint32_t)replay->ops[i].description->cell,
              replay->ops[i].n_in_cell, false, replay);
    return true;
}

static bool fall_asleep(struct ring *ring) {
    atomic_store(&ring->memory->daemon_asleep, 1);
    if (ring_drain(ring))
        return false;
    stop_watching(ring);
    return true;
}

bool rings_poll(void) {
    struct ring *ring, *next;
    struct trigger *trigger;
    bool progress = false;

    /* Ranks tend to come together, and their lines can be fetched together. */
    DL_FOREACH(awake_rings, ring)
        __builtin_prefetch(&ring->memory->entries[ring->consumed % RING_ENTRIES]);
    DL_FOREACH_SAFE(awake_rings, ring, next) {
        ring->empty_polls += n_awake;
        if (ring_drain(ring) || (ring->empty_polls > MOST_EMPTY_POLLS && !fall_asleep(ring))) {
            ring->empty_polls = 0;
            progress = true;
        }
    }
    pass++;
    DL_FOREACH(triggers, trigger)
        progress |= poll_trigger(trigger);
    return progress;
}

bool rings_sleep(void) {
    while (awake_rings)
        if (!fall_asleep(awake_rings))
            return false;
    return true;
}

bool rings_have_replays(void) {
    return triggers;
}

bool ring_open_command(struct command *command, struct error *error) {
    struct connection *connection = command->connection;
    struct registration *registration =
        connection_find_buffer(connection, command->params.buffer, error);

    if (!registration)
        return false;
    if (connection->ring)
        return error_set(error, ERROR_EXISTS, "this connection has a ring already");
    struct buffer *buffer = registration->buffer;
    if (buffer->gpu != NO_GPU || buffer->size < sizeof(struct ring_memory))
        return error_set(error, ERROR_INVALID,
                         "a ring's \"buffer\" must be host memory of at least %zu bytes",
                         sizeof(struct ring_memory));
    struct ring *ring = connection->ring = calloc(1, sizeof(*ring));
    if (!ring)
        return error_no_memory(error);
    ring->connection = connection;
    ring->buffer = buffer_ref(buffer);
    ring->memory = (struct ring_memory *)buffer->address;
    ring_wake(ring);
    command->reply->fd = workers_lifeline();
    return command_answer(command, json_object());
}

bool ring_prepare_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct connection *connection = command->connection;
    struct ring *ring = connection->ring;

    if (!check_index(ring, "slot", params->slot, RING_SLOTS, error))
        return false;
    /* A refused description is kept too: each start of it then fails in its place in the order. */
    description_unref(ring->slots[params->slot]);
    const struct description *description = ring->slots[params->slot] =
        description_new(&connection->holder, params->method, params->params, config.timeout_ms);
    if (!description)
        return error_no_memory(error);
    reply_outcome(command->reply, description->error);
    return true;
}

static bool describe_replay(struct replay *replay, struct ring *ring, json_t *ops,
                            struct error *error) {
    uint32_t n_in_cell[RING_CELLS] = {0};

    for (uint32_t i = 0; i < json_array_size(ops); i++) {
        struct description *description = replay->ops[replay->n++].description =
            description_from_entry(&ring->connection->holder, json_array_get(ops, i),
                                   config.timeout_ms);
        if (!description)
            return error_no_memory(error);
        if (description->error)
            *error = *description->error;
        if (description->error ||
            !check_index(ring, "cell", (uint64_t)description->cell, RING_CELLS, error))
            return error_prefix(error, "entry %u of \"ops\": ", i);
        n_in_cell[description->cell]++;
    }
    for (uint32_t i = 0; i < replay->n; i++)
        replay->ops[i].n_in_cell = n_in_cell[replay->ops[i].description->cell];
    return true;
}

static struct trigger *trigger_for(struct ring *ring, uint32_t cell) {
    struct trigger **trigger = &ring->triggers[cell];
    if (!*trigger && (*trigger = malloc(sizeof(**trigger)))) {
        **trigger = (struct trigger){.ring = ring, .cell = cell};
        DL_APPEND(triggers, *trigger);
    }
    return *trigger;
}

bool replay_arm_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct ring *ring = command->connection->ring;

    if (!check_index(ring, "trigger", params->trigger, RING_CELLS, error))
        return false;
    if (find_replay(ring, (uint32_t)params->replay))
        return error_set(error, ERROR_EXISTS, "that \"replay\" is armed already");
    struct replay *replay =
        calloc(1, sizeof(*replay) + json_array_size(params->ops) * sizeof(replay->ops[0]));
    if (!replay)
        return error_no_memory(error);
    if (charge_take(&replay->charge, ring->connection->holder.user, RESOURCE_STORED_BYTES, KiB,
                    error) &&
        describe_replay(replay, ring, params->ops, error) &&
        !(replay->trigger = trigger_for(ring, (uint32_t)params->trigger)))
        error_no_memory(error);
    if (!replay->trigger) {
        replay_free(replay);
        return false;
    }
    replay->trigger->n_replays++;
    replay->id = (uint32_t)params->replay;
    replay->armed_at = requests_so_far();
    HASH_ADD(hh, ring->replays, id, sizeof(replay->id), replay);
    return command_answer(command, json_object());
}

bool replay_disarm_command(struct command *command, struct error *error) {
    struct replay *replay =
        find_replay(command->connection->ring, (uint32_t)command->params.replay);
    if (!replay)
        return error_set(error, ERROR_NOT_FOUND, "that \"replay\" is not armed");
    replay_free(replay);
    return command_answer(command, json_object());
}
