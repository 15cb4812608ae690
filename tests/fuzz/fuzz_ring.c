/* The memory that a client shares with colld. An input is steps, by which the two ranks of a group
 * write to their rings, cells and data. Another group must work as before afterwards. */
#include <assert.h>
#include <string.h>

#include "tests/fuzz/node.h"

enum action {
    WRITE_ENTRY,
    WRITE_CELL_WORD,
    WRITE_ROW_NUMBER,
    WRITE_ANYWHERE,
    START_ON_BOTH,
    N_ACTIONS
};

/* Small numbers are the interesting ones, so each is a byte that widen() spreads out. */
struct step {
    uint8_t action, rank, numbers[6];
};

#define IN "'send':{'buffer':1}"
#define OUT "'recv':{'buffer':1,'offset':2048}"
#define SUM "'count':8,'dtype':'int32','op':'sum'"
#define SPARSE                                                                       \
    "'send_rows':{'buffer':1,'offset':1024},'recv_rows':{'buffer':1,'offset':3072}," \
    "'count':2,'height':4,'width':2,'dtype':'float32','capacity':4"

static const char *const slots[][2] = {
    {"barrier", "{}"},
    {"all_reduce", "{" IN "," OUT "," SUM "}"},
    {"all_reduce",
     "{'send':{'buffer':1,'window':2},'recv':{'buffer':1,'offset':64,'window':2}," SUM "}"},
    {"all_gather_v", "{" IN "," OUT ",'count':3,'capacity':8,'dtype':'int8'}"},
    {"send", "{" IN ",'count':4,'dtype':'int64','peer':1}"},
    {"recv", "{" OUT ",'count':4,'dtype':'int64','peer':0}"},
    {"sparse_all_reduce", "{" IN "," OUT "," SPARSE "}"},
    {"sparse_all_gather", "{'send':{'buffer':1,'window':1}," OUT "," SPARSE "}"},
    {"value.publish", "{'name':'v','send':{'buffer':1,'window':3},'count':8,'dtype':'int8'}"},
    {"value.fetch", "{'values':[{'name':'v','rank':0}],'recv':{'buffer':1,'window':5},"
                    "'capacity':64}"},
};

static json_t *params_of(size_t slot) {
    AUTO_FREE char *text = strdup(slots[slot][1]);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *params = json_loads(text, 0, NULL);
    assert(params);
    json_object_set_new(params, "group", json_string("g"));
    return params;
}

/* Replay n runs slot n in cell n, and cell 0 triggers them. */
static void prepare(struct client *client) {
    for (int slot = 0; slot < (int)ARRAY_LENGTH(slots); slot++) {
        json_t *params = params_of(slot);
        wire_send(client->wire, "ring.prepare", "{si ss sO}", "slot", slot, "method",
                  slots[slot][0], "params", params);
        json_object_set_new(params, "cell", json_integer(slot));
        if (slot >= 1 && slot <= 3)
            wire_send(client->wire, "replay.arm", "{si si s[{ss sO}]}", "replay", slot, "trigger",
                      0, "ops", "method", slots[slot][0], "params", params);
        json_decref(params);
    }
    client_await(client, client->wire->last_id);
}

static uint64_t widen(uint8_t byte) {
    if (byte < 128)
        return byte % 12;
    return (UINT64_C(2) << byte % 64) - (byte >= 192);
}

static void write_entry(struct client *client, const uint64_t numbers[6]) {
    struct ring_entry *entry = &client->ring->entries[client->n_entries++ % RING_ENTRIES];
    entry->slot = (uint16_t)numbers[0];
    entry->cell = (uint16_t)numbers[1];
    entry->n_ops = (uint32_t)numbers[2];
    entry->send_offset = numbers[3];
    entry->recv_offset = numbers[4];
    entry->after_line = (uint32_t)numbers[5];
    atomic_store(&entry->sequence, client->n_entries);
}

static void take_step(struct client pair[2], const struct step *step) {
    struct client *client = &pair[step->rank % 2];
    uint64_t n[ARRAY_LENGTH(step->numbers)];
    uint32_t place;

    for (size_t i = 0; i < ARRAY_LENGTH(n); i++)
        n[i] = widen(step->numbers[i]);
    switch (step->action % N_ACTIONS) {
    case WRITE_ENTRY:
        write_entry(client, n);
        break;
    case WRITE_CELL_WORD: {
        struct cell *cell = &client->ring->cells[n[0] % RING_CELLS];
        _Atomic uint32_t *words[] = {&cell->ready, &cell->replay, &cell->done, &cell->takes_long};
        atomic_store(words[n[1] % ARRAY_LENGTH(words)], (uint32_t)n[2]);
        break;
    }
    case WRITE_ROW_NUMBER:
        memcpy(client->data + 1024 + n[0] % 2 * sizeof(n[1]), &n[1], sizeof(n[1]));
        break;
    case WRITE_ANYWHERE:
        memcpy(&place, step->numbers, sizeof(place));
        ((uint32_t *)client->ring)[place % (sizeof(*client->ring) / 4)] = (uint32_t)n[4];
        break;
    default:
        for (int rank = 0; rank < 2; rank++) {
            atomic_store(&pair[rank].ring->cells[n[1] % RING_CELLS].ready, (uint32_t)n[2]);
            write_entry(&pair[rank], (uint64_t[]){n[0], n[1], 1 + n[5] % 4, n[3], 2048 + n[4], 0});
        }
    }
    if (step->rank & 2) /* so that colld finds several steps at once */
        return;
    for (int rank = 0; rank < 2; rank++)
        if (sleeper_needs_wakeup(&pair[rank].ring->daemon_asleep))
            wire_send_bytes(pair[rank].wire, "\n", 1, NULL, 0);
    node_settle();
}

static int64_t post_barrier(struct client *client) {
    return wire_send(client->wire, "barrier", "{ss}", "group", "bystanders");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct client pair[2], bystanders[2];
    struct step step;

    pair_open(bystanders, "bystanders");
    int64_t waiting = post_barrier(&bystanders[0]);
    pair_open(pair, "g");
    prepare(&pair[0]);
    prepare(&pair[1]);
    for (; size >= sizeof(step); data += sizeof(step), size -= sizeof(step)) {
        memcpy(&step, data, sizeof(step));
        take_step(pair, &step);
    }
    client_await(&bystanders[1], post_barrier(&bystanders[1]));
    client_await(&bystanders[0], waiting);
    pair_close(pair);
    pair_close(bystanders);
    node_reset();
    return 0;
}
