#include "libclient/src/ring.h"

#include <string.h>
#include <unistd.h>
#include <uthash.h>

#include "ipc/shared.h"
#include "libclient/src/group.h"
#include "libclient/src/messages.h"
#include "libclient/src/riders.h"

#define UNCACHED_SLOT 0
#define MAX_KEY_WORDS 160

/* A description that colld holds in a slot. */
struct prepared {
    UT_hash_handle hh;
    uint16_t slot;
    uint64_t key[];
};

/* Everything in a description but the offsets of send and recv, which travel in the entry. */
struct key {
    size_t n;
    uint64_t words[MAX_KEY_WORDS];
};

bool ring_init(struct ring *ring, struct error *error) {
    ring->memory = shared_create("colld-ring", sizeof(*ring->memory), &ring->fd, error);
    ring->region = (struct region){(char *)ring->memory, sizeof(*ring->memory)};
    return ring->memory;
}

static void forget_oldest(struct ring *ring) {
    struct prepared *oldest = ring->prepared;
    HASH_DEL(ring->prepared, oldest);
    free(oldest);
}

void ring_clear(struct ring *ring) {
    while (ring->prepared)
        forget_oldest(ring);
    if (ring->memory && !ring->region.buffer)
        close(ring->fd);
    region_unmap(&ring->region);
}

bool ring_open(coll_client *client, struct error *error) {
    struct ring *ring = &client->ring;
    HOLD(&client->setup);

    if (!ring->region.buffer) {
        if (!region_register(client, &ring->region, ring->fd, NULL, error))
            return false;
        close(ring->fd);
    }
    if (!ring->is_open)
        ring->is_open =
            client_request(client, "ring.open",
                           json_pack("{so}", "buffer", json_uint(ring->region.buffer)), error);
    return ring->is_open;
}

bool ring_has_room(struct ring *ring, uint32_t n_entries) {
    if (ring->produced - ring->consumed + n_entries > RING_ENTRIES)
        ring->consumed = atomic_load(&ring->memory->consumed);
    return ring->produced - ring->consumed + n_entries <= RING_ENTRIES;
}

static bool key_add(struct key *key, const void *data, size_t size) {
    size_t n = divide_up(size, sizeof(uint64_t));
    if (n > MAX_KEY_WORDS - key->n)
        return false;
    key->words[key->n + n - 1] = 0;
    memcpy(&key->words[key->n], data, size);
    key->n += n;
    return true;
}

/* False if the operation is not worth remembering. */
static bool key_of(const struct task *task, struct key *key) {
    const struct operation *operation = &task->operation;
    size_t starts_size = (operation->size + 1) * sizeof(uint64_t);
    const uint64_t words[] = {task->group->id,
                              operation->method | operation->dtype << 8 | operation->op << 16 |
                                  operation->scaling << 24,
                              (uint64_t)operation->root << 32 | operation->tag,
                              operation->count,
                              operation->capacity,
                              operation->height,
                              operation->width,
                              task->timeout_ms,
                              task->window};

    key->n = 0;
    key_add(key, words, sizeof(words));
    if (operation->scaling == SCALING_NUMBER)
        key_add(key, &operation->scale, sizeof(operation->scale));
    for (enum role role = 0; role < N_ROLES; role++) {
        const struct array *array = &task->arrays[role];
        key->words[key->n++] = array->region ? array->region->buffer << 1 | array->is_staged : 0;
        if (array->region && role != ROLE_SEND && role != ROLE_RECV)
            key->words[key->n++] = array->offset;
    }
    return !task->extra && (!task->name || key_add(key, task->name, strlen(task->name) + 1)) &&
           (!operation->send_starts || key_add(key, operation->send_starts, starts_size)) &&
           (!operation->recv_starts || key_add(key, operation->recv_starts, starts_size));
}

static unsigned hash_of(const struct key *key) {
    uint64_t hash = 0;
    for (size_t i = 0; i < key->n; i++)
        hash = (hash ^ hash >> 32 ^ key->words[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return (unsigned)(hash >> 32);
}

static uint16_t remember(struct ring *ring, const struct key *key) {
    size_t size = key->n * sizeof(uint64_t);
    struct prepared *prepared = malloc(sizeof(*prepared) + size);
    if (!prepared)
        return UNCACHED_SLOT;
    memcpy(prepared->key, key->words, size);
    prepared->slot = (uint16_t)(HASH_COUNT(ring->prepared) + 1);
    if (prepared->slot == RING_SLOTS) {
        prepared->slot = ring->prepared->slot;
        forget_oldest(ring);
    }
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, ring->prepared, prepared->key, size, hash_of(key), prepared);
    if (prepared->hh.tbl)
        return prepared->slot;
    /* Slots are numbered by how many are in use, so there must be no gap. */
    free(prepared);
    while (ring->prepared)
        forget_oldest(ring);
    return UNCACHED_SLOT;
}

static uint16_t slot_for(coll_client *client, const struct task *task) {
    struct ring *ring = &client->ring;
    uint16_t slot = UNCACHED_SLOT;
    struct key key;

    if (key_of(task, &key)) {
        struct prepared *known;
        unsigned hash = hash_of(&key);
        HASH_FIND_BYHASHVALUE(hh, ring->prepared, key.words, key.n * sizeof(uint64_t), hash, known);
        if (known)
            return known->slot;
        slot = remember(ring, &key);
    }
    json_t *description = task_to_json(task);
    json_object_set_new(description, "slot", json_integer(slot));
    client_tell(client, "ring.prepare", description);
    return slot;
}

static void add_entry(coll_client *client, const struct flight *flight, uint16_t slot,
                      bool is_ready, uint64_t send_offset, uint64_t recv_offset) {
    struct ring *ring = &client->ring;
    struct ring_entry *entry = &ring->memory->entries[ring->produced % RING_ENTRIES];

    entry->slot = slot;
    entry->after_line = (uint32_t)client->channel.lines_queued;
    entry->cell = (uint16_t)flight->cell_index;
    entry->n_ops = flight->n_ops | (is_ready ? ENTRY_IS_READY : 0);
    entry->send_offset = send_offset;
    entry->recv_offset = recv_offset;
    atomic_store_explicit(&entry->sequence, ++ring->produced, memory_order_release);
}

void ring_start(coll_client *client, const struct task *task, bool is_ready) {
    uint16_t slot = slot_for(client, task);
    uint64_t count = task->operation.count;

    add_entry(client, task->flight, slot, is_ready, task->arrays[ROLE_SEND].offset,
              task->arrays[ROLE_RECV].offset);
    for (uint32_t i = 0; i < task->n_riders; i++) {
        const struct rider *rider = &task->riders[i];
        if (rider->count != count) {
            struct task own;
            rider_describe(task, rider, &own);
            slot = slot_for(client, &own);
            count = rider->count;
        }
        add_entry(client, task->flight, slot, is_ready, rider_offset(task, rider, ROLE_SEND),
                  rider_offset(task, rider, ROLE_RECV));
    }
}

void ring_announce(coll_client *client) {
    if (sleeper_needs_wakeup(&client->ring.memory->daemon_asleep))
        channel_queue_wakeup(&client->channel);
    client_flush(client);
}

void ring_abandon(struct ring *ring) {
    for (size_t cell = 0; cell < RING_CELLS; cell++)
        atomic_store(&ring->memory->cells[cell].abandoned, 1);
}
