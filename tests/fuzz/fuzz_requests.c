/* The request path. An input is lines for the two ranks of the group "g", which may begin with any
 * of these marks:
 *
 *     >   rank 1 sends it, and not rank 0
 *     +   a memfd comes with it
 *     /   it arrives in two pieces
 *
 * "METHOD PARAMS" is short for a request. Any other line is sent as it is. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/node.h"

enum {
    N_READY_CELLS = 4
};

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

/* Most changes to bytes only spoil the JSON, so every other one replaces a number instead. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const int bits[] = {0, 0, 1, 1, 2, 3, 9, 12, 31, 32, 45, 48, 61, 63};
    size_t start = size ? (size_t)rand_r(&seed) % size : 0;
    while (start < size && !isdigit(data[start]))
        start++;
    size_t end = start;
    while (end < size && isdigit(data[end]))
        end++;

    char number[24];
    uint64_t power = UINT64_C(1) << bits[(size_t)rand_r(&seed) % ARRAY_LENGTH(bits)];
    size_t length = (size_t)snprintf(number, sizeof(number), "%ju", power - rand_r(&seed) % 2);
    if (start == end || size + length > capacity || rand_r(&seed) % 2)
        return LLVMFuzzerMutate(data, size, capacity);
    memmove(data + start + length, data + end, size - end);
    memcpy(data + start, number, length);
    return size - (end - start) + length;
}

static void send_line(struct client pair[2], const char *line, const char *end) {
    bool is_second = false, has_fd = false, is_split = false;
    for (; line < end && *line && strchr(">+/", *line); line++)
        *(*line == '>' ? &is_second : *line == '+' ? &has_fd : &is_split) = true;

    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    const char *space = memchr(line, ' ', end - line);
    if (space && islower((unsigned char)*line))
        fprintf(out, "{\"jsonrpc\":\"2.0\",\"id\":9,\"method\":\"%.*s\",\"params\":%.*s}",
                (int)(space - line), line, (int)(end - space), space);
    else
        fwrite(line, 1, end - line, out);
    fputc('\n', out);
    fclose(out);

    struct client *client = &pair[is_second];
    size_t first = is_split ? size / 2 : 0;
    int fd = has_fd ? sealed_memfd(DATA_BYTES, NULL) : -1;
    wire_send_bytes(client->wire, text, first, NULL, 0);
    node_settle();
    wire_send_bytes(client->wire, text + first, size - first, &fd, has_fd);
    node_settle();
    client_drain(client);
    if (has_fd)
        close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct client pair[2];

    pair_open(pair, "g");
    for (int i = 0; i < 2 * N_READY_CELLS; i++)
        atomic_store(&pair[i % 2].ring->cells[i / 2].ready, 1 + i / 2);
    for (size_t start = 0, length; start < size; start += length + 1) {
        const char *line = (const char *)data + start, *end = memchr(line, '\n', size - start);
        length = end ? (size_t)(end - line) : size - start;
        send_line(pair, line, line + length);
    }
    pair_close(pair);
    node_reset();
    return 0;
}
