#include "tests/service/model.h"

#include <assert.h>
#include <stddef.h>
#include <sys/param.h>

int model_latest_epoch(const struct model *model) {
    int latest = 0;
    for (int rank = 0; rank < model->size; rank++)
        latest = MAX(latest, model->seats[rank].epoch);
    return latest;
}

int model_unfinished(const struct model *model, int rank) {
    int count = 0;
    for (int i = 0; i < model->n_operations; i++)
        count += !model->operations[i].outcome && model->operations[i].rank == rank;
    return count;
}

static void break_epoch(struct model *model, int epoch, const char *cause) {
    if (!model->causes[epoch]) {
        model->causes[epoch] = cause;
        model->latest_broken = MAX(model->latest_broken, epoch);
        model->troubled = true;
    }
    for (int i = 0; i < model->n_operations; i++)
        if (!model->operations[i].outcome && model->operations[i].epoch == epoch)
            model->operations[i].outcome = model->causes[epoch];
}

static bool needs_a_lost_rank(const struct model *model, const struct model_operation *operation) {
    for (int rank = 0; rank < model->size; rank++) {
        const struct model_seat *seat = &model->seats[rank];
        bool needed = operation->method == MODEL_GATHER || operation->peer == rank;
        bool left = seat->epoch == operation->epoch && !seat->taken;
        bool will_skip = seat->epoch < operation->epoch && operation->epoch <= model->latest_broken;
        if (needed && (left || will_skip || seat->epoch > operation->epoch))
            return true;
    }
    return false;
}

/* From the latest epoch down, since a break can make the epochs before it hopeless. */
static void fail_the_hopeless(struct model *model) {
    for (int epoch = model_latest_epoch(model); epoch > 0; epoch--) {
        for (int i = 0; i < model->n_operations; i++) {
            const struct model_operation *operation = &model->operations[i];
            if (!operation->outcome && operation->epoch == epoch &&
                needs_a_lost_rank(model, operation))
                break_epoch(model, epoch, "peer_lost");
        }
    }
}

void model_break(struct model *model, int epoch, const char *cause) {
    break_epoch(model, epoch, cause);
    fail_the_hopeless(model);
}

void model_break_all(struct model *model, const char *cause) {
    for (int epoch = 1; epoch <= model_latest_epoch(model); epoch++)
        break_epoch(model, epoch, cause);
}

static void enter_next_epoch(struct model *model, struct model_seat *seat) {
    seat->epoch = MAX(seat->epoch, model->latest_broken) + 1;
    assert(seat->epoch < MODEL_MAX_STEPS);
    fail_the_hopeless(model);
}

static void abandon_operations(struct model *model, int rank) {
    if (model_unfinished(model, rank) > 0)
        model_break(model, model->seats[rank].epoch, "peer_lost");
}

void model_join(struct model *model, int rank, int job) {
    struct model_seat *seat = &model->seats[rank];
    *seat = (struct model_seat){.taken = true, .epoch = seat->epoch, .job = job};
    enter_next_epoch(model, seat);
}

void model_recover(struct model *model, int rank) {
    abandon_operations(model, rank);
    enter_next_epoch(model, &model->seats[rank]);
    model->troubled = true;
}

void model_leave(struct model *model, int rank) {
    abandon_operations(model, rank);
    model->seats[rank].taken = false;
    fail_the_hopeless(model);

    for (int other = 0; other < model->size; other++)
        if (model->seats[other].taken)
            return;
    if (model->troubled)
        model->latest_broken = model_latest_epoch(model);
    model->troubled = false;
}

static struct model_operation *oldest_like(struct model *model, struct model_operation wanted) {
    for (int i = 0; i < model->n_operations; i++) {
        struct model_operation *found = &model->operations[i];
        if (!found->outcome && found->epoch == wanted.epoch && found->method == wanted.method &&
            found->rank == wanted.rank && found->peer == wanted.peer && found->tag == wanted.tag)
            return found;
    }
    return NULL;
}

/* Lists the sides that supply data first. Returns how many sides there are, or 0 if one is missing.
 */
static int find_sides(struct model *model, const struct model_operation *operation,
                      struct model_operation **sides) {
    struct model_operation wanted = *operation;
    if (operation->method == MODEL_GATHER) {
        for (wanted.rank = 0; wanted.rank < model->size; wanted.rank++)
            if (!(sides[wanted.rank] = oldest_like(model, wanted)))
                return 0;
        return model->size;
    }
    bool sending = operation->method == MODEL_SEND;
    sides[!sending] = oldest_like(model, wanted);
    wanted.method = sending ? MODEL_RECV : MODEL_SEND;
    wanted.rank = operation->peer;
    wanted.peer = operation->rank;
    sides[sending] = oldest_like(model, wanted);
    return sides[sending] ? 2 : 0;
}

static void match(struct model *model, const struct model_operation *operation) {
    struct model_operation *sides[MODEL_MAX_RANKS];
    int n_sides = find_sides(model, operation, sides);
    for (int i = 1; i < n_sides; i++) {
        if (sides[i]->odd != sides[0]->odd ||
            model->seats[sides[i]->rank].job != model->seats[sides[0]->rank].job) {
            model_break(model, operation->epoch, "mismatch");
            return;
        }
    }
    for (int i = 0; i < n_sides; i++) {
        sides[i]->outcome = "ok";
        model->seats[sides[i]->rank].completed++;
        for (int source = 0; source < n_sides; source++)
            sides[i]->received[source] = sides[source]->payload;
    }
}

void model_submit(struct model *model, struct model_operation operation) {
    assert(model->n_operations < MODEL_MAX_STEPS);
    operation.epoch = model->seats[operation.rank].epoch;
    operation.outcome = model->causes[operation.epoch];
    model->operations[model->n_operations++] = operation;
    if (!operation.outcome)
        match(model, &operation);
    fail_the_hopeless(model);
}
