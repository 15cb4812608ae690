#include "daemon/link/round.h"

#include <assert.h>

#include "daemon/link/link.h"

/* Below this, copying a piece into a common message costs less than a message of its own. */
#define OWN_MESSAGE_BYTES (32 * KiB)

enum motion {
    RECEIVE,
    SEND,
    SEND_EMPTY
};

struct envelope {
    enum motion motion;
    int node, tag;
};

static MPI_Request *add_request(struct round *round) {
    if (round->n_messages == round->capacity) {
        round->capacity = MAX(2 * round->capacity, 16);
        size_t n = (size_t)round->capacity;
        round->requests = link_require(realloc(round->requests, n * sizeof(MPI_Request)));
        round->statuses = link_require(realloc(round->statuses, n * sizeof(MPI_Status)));
    }
    return &round->requests[round->n_messages++];
}

static void start_message(struct round *round, struct envelope envelope, void *address, int count,
                          MPI_Datatype type) {
    if (envelope.motion == RECEIVE)
        MPI_Irecv(address, count, type, envelope.node, envelope.tag, this_link.data,
                  add_request(round));
    else
        MPI_Isend(address, envelope.motion == SEND ? count : 0, type, envelope.node, envelope.tag,
                  this_link.data, add_request(round));
}

static void start_pieces(struct round *round, struct envelope envelope, const struct piece *pieces,
                         size_t n) {
    static int sizes[MAX_STEPS];
    static MPI_Aint addresses[MAX_STEPS];
    char *last_small = NULL;
    int n_small = 0;

    for (const struct piece *piece = pieces; piece < pieces + n; piece++) {
        if (piece->size >= OWN_MESSAGE_BYTES) {
            start_message(round, envelope, piece->bytes, (int)piece->size, MPI_BYTE);
        } else {
            last_small = piece->bytes;
            MPI_Get_address(piece->bytes, &addresses[n_small]);
            sizes[n_small++] = (int)piece->size;
        }
    }
    if (n_small == 1) {
        start_message(round, envelope, last_small, sizes[0], MPI_BYTE);
    } else if (n_small > 1) {
        MPI_Datatype scattered;
        MPI_Type_create_hindexed(n_small, sizes, addresses, MPI_BYTE, &scattered);
        MPI_Type_commit(&scattered);
        start_message(round, envelope, MPI_BOTTOM, 1, scattered);
        MPI_Type_free(&scattered);
    }
}

void round_receive(struct round *round, int node, int tag, const struct piece *pieces, size_t n) {
    assert(round->n_receives == round->n_messages);
    start_pieces(round, (struct envelope){RECEIVE, node, tag}, pieces, n);
    round->n_receives = round->n_messages;
}

void round_send(struct round *round, int node, int tag, const struct piece *pieces, size_t n,
                bool is_spoilt) {
    uint64_t bytes = 0;

    for (size_t i = 0; !is_spoilt && i < n; i++)
        bytes += pieces[i].size;
    this_link.board->data_bytes += bytes;
    start_pieces(round, (struct envelope){is_spoilt ? SEND_EMPTY : SEND, node, tag}, pieces, n);
}

bool round_finish(struct round *round, bool *is_spoilt) {
    int has_finished, size;

    MPI_Testall(round->n_messages, round->requests, &has_finished, round->statuses);
    if (!has_finished)
        return false;
    for (int i = 0; i < round->n_receives; i++) {
        MPI_Get_count(&round->statuses[i], MPI_BYTE, &size);
        *is_spoilt |= size == 0;
    }
    round->n_messages = round->n_receives = 0;
    return true;
}
