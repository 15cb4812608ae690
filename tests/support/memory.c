#include "tests/support/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/rank.h"

static struct region *shared_regions[N_MEMORY_KINDS];

const char *memory_name(enum memory_kind kind) {
    static const char *const names[N_MEMORY_KINDS] = {
        "coll_alloc",      "malloc",  "memfd",          "pinned",          "cudaMalloc",
        "cudaMallocAsync", "managed", "exportable VMM", "unexportable VMM"};
    return names[kind];
}

struct region *region_new(enum memory_kind kind, size_t size) {
    void *base = NULL;
    int memfd = -1;
    STEP("allocating");
    if (kind == MEMORY_COLL_ALLOC)
        require_ok(coll_alloc(self.client, size, &base));
    else if (kind == MEMORY_MALLOC)
        require(posix_memalign(&base, PIECE_ALIGNMENT, size) == 0);
    else if (kind == MEMORY_MEMFD)
        require((memfd = sealed_memfd(size, &base)) >= 0);
    else
        base = gpu->allocate(kind, size);
    struct region *region = allocate(sizeof *region);
    *region = (struct region){kind, base, size, memfd, .wire_buffer = -1};
    return region;
}

void region_free(struct region *region) {
    if (!region)
        return;
    if (region->wire_buffer >= 0) {
        AUTO_JSON json_t *reply = wire_call(self.wire, "buffer.release", "{s:I}", "buffer",
                                            (json_int_t)region->wire_buffer);
        require(json_at(reply, "result") != NULL);
    }
    STEP("freeing");
    if (region->kind == MEMORY_COLL_ALLOC) {
        require_ok(coll_free(self.client, region->base));
    } else if (region->kind == MEMORY_MALLOC) {
        free(region->base);
    } else if (region->kind == MEMORY_MEMFD) {
        munmap(region->base, region->size);
        close(region->memfd);
    } else {
        gpu->free(region->kind, region->base, region->size);
    }
    free(region);
}

static json_t *base64(const uint8_t bytes[IPC_HANDLE_SIZE]) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char text[(IPC_HANDLE_SIZE + 2) / 3 * 4];
    for (size_t i = 0; i < sizeof text; i++) {
        size_t byte = i * 6 / 8, bit = i * 6 % 8;
        if (byte >= IPC_HANDLE_SIZE) {
            text[i] = '=';
            continue;
        }
        unsigned pair = bytes[byte] << 8 | (byte + 1 < IPC_HANDLE_SIZE ? bytes[byte + 1] : 0);
        text[i] = digits[pair >> (10 - bit) & 63];
    }
    return json_stringn(text, sizeof text);
}

static int64_t register_pieces(const struct region *region) {
    int fds[128];
    size_t n_fds = divide_up(region->size, VMM_PIECE_SIZE);
    require(n_fds <= ARRAY_LENGTH(fds));
    json_t *sizes = json_array();
    for (size_t i = 0; i < n_fds; i++) {
        fds[i] = gpu->export_piece(region->base + i * VMM_PIECE_SIZE);
        json_array_append_new(sizes, json_integer(VMM_PIECE_SIZE));
    }
    json_t *params =
        json_pack("{s:s, s:s, s:o}", "memory", "cuda_vmm", "gpu", self.worker, "sizes", sizes);
    int64_t id = wire_send_json(self.wire, "buffer.register", params, fds, n_fds);
    for (size_t i = 0; i < n_fds; i++)
        close(fds[i]);
    return id;
}

static int64_t send_registration(const struct region *region) {
    json_int_t size = (json_int_t)region->size;
    if (region->kind == MEMORY_MEMFD)
        return wire_send_json(self.wire, "buffer.register",
                              json_pack("{s:s, s:I}", "memory", "host", "size", size),
                              &region->memfd, 1);
    if (region->kind == MEMORY_VMM)
        return register_pieces(region);
    require(region->kind == MEMORY_DEVICE);
    uint8_t handle[IPC_HANDLE_SIZE];
    gpu->export_handle(region->base, handle);
    return wire_send(self.wire, "buffer.register", "{s:s, s:s, s:o, s:I}", "memory", "cuda_ipc",
                     "gpu", self.worker, "handle", base64(handle), "size", size);
}

json_t *region_reference(struct region *region, const void *address) {
    if (region->wire_buffer < 0) {
        STEP("registering a buffer");
        AUTO_JSON json_t *reply = wire_reply(self.wire, send_registration(region));
        region->wire_buffer = integer_at(reply, "result.buffer");
        if (region->wire_buffer < 0)
            give_up("%s is refused: %s", memory_name(region->kind), reply_message(reply));
    }
    return json_pack("{s:I, s:I}", "buffer", (json_int_t)region->wire_buffer, "offset",
                     (json_int_t)((const uint8_t *)address - region->base));
}

static size_t shared_size(enum memory_kind kind) {
    if (kind == MEMORY_MANAGED)
        return 1 * MiB;
    /* Pinned memory also holds two images of every GPU buffer. */
    return kind == MEMORY_PINNED ? 24 * MiB : 12 * MiB;
}

/* So that the first piece of VMM memory straddles two allocations. */
static size_t first_offset(enum memory_kind kind) {
    return kind >= MEMORY_VMM ? VMM_PIECE_SIZE - 2 * PIECE_ALIGNMENT : 0;
}

static struct region *shared_region_with_room(enum memory_kind kind, size_t size) {
    if (!shared_regions[kind])
        shared_regions[kind] = region_new(kind, shared_size(kind));
    struct region *region = shared_regions[kind];
    if (region->n_pieces == 0)
        region->used = first_offset(kind);
    return size <= region->size - region->used ? region : NULL;
}

struct piece piece_new(enum memory_kind kind, size_t size, bool own_region) {
    struct region *region = own_region ? NULL : shared_region_with_room(kind, size);
    if (!region)
        region = region_new(kind, size);
    struct piece piece = {region, region->base + region->used};
    region->used += size;
    region->n_pieces++;
    return piece;
}

void piece_free(struct piece piece) {
    struct region *region = piece.region;
    if (region && --region->n_pieces == 0 && region != shared_regions[region->kind])
        region_free(region);
}

void memory_forget_connections(void) {
    for (int kind = 0; kind < N_MEMORY_KINDS; kind++)
        if (shared_regions[kind]) {
            require_equal(shared_regions[kind]->n_pieces, 0);
            shared_regions[kind]->wire_buffer = -1;
        }
    free(TAKE(shared_regions[MEMORY_COLL_ALLOC])); /* its memory goes with the client */
}
