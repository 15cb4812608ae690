#include "libclient/src/scale.h"

#include <assert.h>

#define FIRST_SCALED_OP 0x100
#define MOST_SCALES (1U << 20)

struct scale {
    enum scaling scaling; /* SCALING_NONE while it is free */
    uint32_t next_free;
    double number;
    const void *address;
};

struct scale_table {
    uint32_t n, first_free; /* which is n if there is none */
    struct scale scales[];
};

static struct scale *find_scale(coll_client *client, coll_op op) {
    struct scale_table *table = client->scales;
    uint32_t index = (uint32_t)op - FIRST_SCALED_OP;
    return table && index < table->n && table->scales[index].scaling ? &table->scales[index] : NULL;
}

static bool grow(coll_client *client, struct error *error) {
    uint32_t old = client->scales ? client->scales->n : 0, n = MAX(2 * old, 16);
    if (n > MOST_SCALES)
        return error_set(error, ERROR_LIMIT, "%u scaled sums have not been freed", old);
    struct scale_table *table = realloc(client->scales, sizeof(*table) + n * sizeof(struct scale));
    if (!table)
        return error_no_memory(error);
    for (uint32_t i = old; i < n; i++)
        table->scales[i] = (struct scale){.next_free = i + 1};
    table->n = n;
    table->first_free = old;
    client->scales = table;
    return true;
}

static coll_status add_scale(coll_client *client, struct scale scale, coll_op *op) {
    struct error error;
    if (!client_check(client, &error) || !check_given(op, "op", &error))
        return failure_report(&error);

    HOLD(&client->lock);
    if ((!client->scales || client->scales->first_free == client->scales->n) &&
        !grow(client, &error))
        return failure_report(&error);
    assert(client->scales);
    uint32_t index = client->scales->first_free;
    client->scales->first_free = client->scales->scales[index].next_free;
    client->scales->scales[index] = scale;
    *op = (coll_op)(FIRST_SCALED_OP + index);
    return COLL_OK;
}

coll_status coll_op_scaled_sum(coll_client *client, double scale, coll_op *op) {
    return add_scale(client, (struct scale){SCALING_NUMBER, .number = scale}, op);
}

coll_status coll_op_scaled_sum_at(coll_client *client, const void *scale, coll_op *op) {
    struct error error;
    if (!check_given(scale, "scale", &error))
        return failure_report(&error);
    return add_scale(client, (struct scale){SCALING_BUFFER, .address = scale}, op);
}

void coll_op_free(coll_client *client, coll_op op) {
    if (!client || client->is_inherited)
        return;
    HOLD(&client->lock);
    struct scale *scale = find_scale(client, op);
    if (scale) {
        *scale = (struct scale){.next_free = client->scales->first_free};
        client->scales->first_free = (uint32_t)(scale - client->scales->scales);
    }
}

bool scale_resolve(coll_client *client, coll_op given, struct task *task, struct error *error) {
    if ((unsigned)given < N_OPS) {
        task->operation.op = (enum op)given;
        return true;
    }
    HOLD(&client->lock);
    const struct scale *scale = find_scale(client, given);
    if (!scale)
        return error_set(error, ERROR_INVALID, "%d is no \"op\" of this client", (int)given);
    task->operation.op = OP_SUM;
    task->operation.scaling = scale->scaling;
    task->operation.scale = scale->number;
    task->arrays[ROLE_SCALE].address = (char *)scale->address;
    return true;
}
