#include "libclient/src/gpu/journey.h"

#include <string.h>
#include <utlist.h>

#include "libclient/src/gpu/replay.h"
#include "libclient/src/group.h"
#include "libclient/src/household.h"
#include "libclient/src/wait.h"

/* After this, a rank that only the waiting thread has ever used is not going to come. */
#define LONELY_NS (3 * SECOND)

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare */
#define FOR_EACH_LEG(leg, journey) \
    for (struct leg *leg = (journey)->legs; leg < (journey)->legs + (journey)->n_legs; leg++)

#define FOR_EACH_FLIGHT(flight, journey, leg)                                                      \
    for (struct flight *flight = (journey)->submission->flights; flight; flight = flight->sibling) \
        if (flight->script == &(leg)->lane->script)
/* NOLINTEND(bugprone-macro-parentheses) */

static struct device *device_of_task(const struct task *task, struct error *error) {
    int ordinal = ANY_DEVICE;
    for (const struct array *array = task->arrays; array < task->arrays + N_ROLES; array++) {
        if (array->kind != ARRAY_GPU || array->device == ANY_DEVICE)
            continue;
        if (ordinal != ANY_DEVICE && ordinal != array->device) {
            error_set(error, ERROR_INVALID, "the operation has memory on GPU %d and on GPU %d",
                      ordinal, array->device);
            return NULL;
        }
        ordinal = array->device;
    }
    return device_for(task->group->client, task->stream, ordinal, error);
}

/* Fills in the leg's graph, if its stream is being captured like all before it. */
static bool check_capture(struct journey *journey, struct leg *leg, struct error *error) {
    CUstreamCaptureStatus status;
    if (!cuda_check(cuda.stream_capture_info(leg->stream, &status, &leg->capture_id, &leg->graph,
                                             NULL, NULL),
                    "use the \"stream\"", error))
        return false;
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return error_set(error, ERROR_INVALID, "the capture of the \"stream\" has failed");
    bool is_captured = status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (!is_captured)
        leg->graph = NULL;
    if (!journey->n_legs)
        journey->is_captured = is_captured;
    return is_captured == journey->is_captured ||
           error_set(error, ERROR_INVALID, "only some streams of the bundle are being captured");
}

static bool open_leg(struct journey *journey, struct task *task, struct device *device,
                     struct error *error) {
    struct leg *leg = &journey->legs[journey->n_legs];

    if (journey->n_legs == MAX_LEGS)
        return error_set(error, ERROR_LIMIT, "a bundle may use at most %d GPUs", MAX_LEGS);
    *leg = (struct leg){.stream = task->stream};
    if (!check_capture(journey, leg, error))
        return false;
    leg->lane = journey->is_captured
                    ? lane_for_replays(task->group, device, error)
                    : lane_take(device, lane_worker_for(task->group, device), task->stream, error);
    if (!leg->lane)
        return false;
    journey->n_legs++;
    task->script = &leg->lane->script;
    return true;
}

static bool travels_with(const struct task *task, const struct task *other) {
    for (enum role role = 0; other && role < N_ROLES; role++)
        if (task->arrays[role].kind != other->arrays[role].kind ||
            task->arrays[role].device != other->arrays[role].device)
            return false;
    return other && other->script && other->group == task->group && other->stream == task->stream;
}

static bool assign_leg(struct journey *journey, struct task *task, struct error *error) {
    if (travels_with(task, task_before(task))) {
        task->script = task->prev->script;
        return true;
    }
    struct device *device = device_of_task(task, error);
    if (!device)
        return false;
    const char *worker = lane_worker_for(task->group, device);
    IN_CONTEXT(device->context);

    task->group->device = device->context;
    if (!household_check_in_time(task->group, error))
        return false;
    FOR_EACH_LEG(leg, journey)
        if (leg->lane->device == device && strcmp(leg->lane->worker, worker) == 0)
            task->script = &leg->lane->script;
    if (!task->script)
        return open_leg(journey, task, device, error);

    const struct task *first = journey->submission->tasks;
    while (first->script != task->script || first->stream != task->stream)
        first = first->next;
    task->joins_stream = first == task;
    return !task->joins_stream ||
           check_capture(journey, &(struct leg){.stream = task->stream}, error);
}

static bool tie(CUstream earlier, CUstream later, const struct lane *lane, struct error *error) {
    return cuda_check(cuda.cuEventRecordWithFlags(lane->events[EVENT_JOIN], earlier, 0),
                      "join the streams", error) &&
           cuda_check(cuda.cuStreamWaitEvent(later, lane->events[EVENT_JOIN], 0),
                      "join the streams", error);
}

static bool begin_leg(struct journey *journey, struct leg *leg, struct error *error) {
    IN_CONTEXT(leg->lane->device->context);
    for (const struct task *task = journey->submission->tasks; task; task = task->next)
        if (task->joins_stream && task->script == &leg->lane->script &&
            !tie(task->stream, leg->stream, leg->lane, error))
            return false;
    FOR_EACH_FLIGHT(flight, journey, leg)
        if (!replays_order_before(flight->group, leg, error))
            return false;
    return true;
}

static bool end_leg(struct journey *journey, struct leg *leg, struct error *error) {
    IN_CONTEXT(leg->lane->device->context);
    FOR_EACH_FLIGHT(flight, journey, leg)
        if (!replays_order_after(flight->group, leg, error))
            return false;
    for (const struct task *task = journey->submission->tasks; task; task = task->next)
        if (task->joins_stream && task->script == &leg->lane->script &&
            !tie(leg->stream, task->stream, leg->lane, error))
            return false;
    return true;
}

/* That saves two launches. But a kernel that waits keeps the GPU from other processes, a display's
 * watchdog ends it, and under MPS killing its process would harm the others. A receive may be
 * posted long ahead, and a graph outlives what is known now. */
static bool may_spin(const struct journey *journey) {
    const struct submission *submission = journey->submission;
    const struct device *device = journey->legs->lane->device;

    if (submission->n_flights > 1 || !(submission->flights->group->hints & HINT_ALONE) ||
        journey->is_captured || device->is_under_mps || device->has_watchdog)
        return false;
    for (const struct task *task = submission->tasks; task; task = task->next)
        if (!task_is_collective(task))
            return false;
    return true;
}

static bool queue_offers(struct journey *journey, struct leg *leg, struct error *error) {
    FOR_EACH_FLIGHT(flight, journey, leg)
        for (uint32_t i = 0; i < flight->n_tasks; i++)
            staging_copy_in(flight->tasks[i], 0, true);
    replays_write_triggers(journey, leg);
    FOR_EACH_FLIGHT(flight, journey, leg) {
        if (leg->slot_payload && !flight->sibling)
            script_add(flight->script,
                       (struct step){STEP_OFFER, 1, flight->cell, .bytes = leg->slot_payload});
        else
            script_write(flight->script, &flight->cell->ready, 1);
    }
    leg->lane->script.may_spin = may_spin(journey);
    /* Every `ready` of every leg comes before any wait; one leg's go in a batch with its waits. */
    return journey->n_legs == 1 || lane_run(leg->lane, leg->stream, error);
}

static bool queue_rounds(const struct flight *flight, struct leg *leg, struct error *error) {
    const struct task *task = flight->tasks[0];
    for (uint32_t round = 1, n = staging_rounds(task); round < n; round++) {
        script_wait(flight->script, flight->cell, round);
        staging_copy_out(task, round - 1, true);
        staging_copy_in(task, round, true);
        script_write(flight->script, &flight->cell->ready, round + 1);
        if (!lane_run(leg->lane, leg->stream, error))
            return false;
    }
    return true;
}

/* Another leg's final wait may need these rounds, so they come before all of those. */
static bool queue_windows(struct journey *journey, struct leg *leg, struct error *error) {
    FOR_EACH_FLIGHT(flight, journey, leg)
        if (flight->tasks[0]->window && !queue_rounds(flight, leg, error))
            return false;
    return true;
}

static bool queue_waits(struct journey *journey, struct leg *leg, struct error *error) {
    struct script *script = &leg->lane->script;

    FOR_EACH_FLIGHT(flight, journey, leg)
        script_wait(script, flight->cell, CELL_FINISHED);
    FOR_EACH_FLIGHT(flight, journey, leg)
        for (uint32_t i = 0; i < flight->n_tasks; i++)
            staging_copy_out(flight->tasks[i], staging_rounds(flight->tasks[i]) - 1, true);
    FOR_EACH_FLIGHT(flight, journey, leg) {
        if (flight->is_replayed) {
            script_write(script, &flight->cell->ready, 0);
            script_write(script, &flight->cell->done, 0);
        } else {
            script_write(script, &flight->cell->retired, 1);
        }
    }
    return lane_run(leg->lane, leg->stream, error);
}

static bool run_script(struct journey *journey, struct leg *leg, struct error *error) {
    return lane_run(leg->lane, leg->stream, error);
}

static bool on_each_leg(struct journey *journey,
                        bool (*step)(struct journey *, struct leg *, struct error *),
                        struct error *error) {
    FOR_EACH_LEG(leg, journey)
        if (!step(journey, leg, error))
            return false;
    return true;
}

static bool is_being_driven(const struct submission *submission) {
    for (const struct flight *flight = submission->flights; flight; flight = flight->sibling)
        if (flight->script && flight->state != FLIGHT_UNPUMPED)
            return true;
    return false;
}

static bool pump(void *context) {
    const struct submission *submission = context;
    bool progress = false;
    for (struct flight *flight = submission->flights; flight; flight = flight->sibling)
        progress |= flight->script && flight_pump(flight);
    return progress;
}

static void refuse_if_lonely(const struct submission *submission) {
    struct error error;
    for (const struct task *task = submission->tasks; task; task = task->next) {
        if (!task->script || task->flight->state == FLIGHT_UNPUMPED ||
            household_company(task) != COMPANY_IDLE)
            continue;
        error_set(&error, ERROR_INVALID,
                  "one thread holds several ranks of group \"%s\", so it must submit their GPU "
                  "operations in one bundle",
                  task->group->name);
        group_refuse(task->group, &error);
    }
}

static void fail_legs(struct journey *journey, const struct error *error) {
    FOR_EACH_LEG(leg, journey)
        lane_fail(leg->lane, error);
}

/* The caller does the waiting, so no stream ever holds up a hardware queue. After an error it goes
 * on until colld has failed the operations. */
static bool drive(struct journey *journey, bool is_sound, struct error *error) {
    struct submission *submission = journey->submission;

    for (bool goes_on = true; goes_on;) {
        if (!is_sound)
            fail_legs(journey, error);
        pthread_mutex_lock(&submission->client->lock);
        if (!client_wait(submission->client, pump, submission, now_ns() + LONELY_NS))
            refuse_if_lonely(submission);
        goes_on = is_being_driven(submission);
        pthread_mutex_unlock(&submission->client->lock);
        is_sound = is_sound && on_each_leg(journey, run_script, error);
    }
    return is_sound;
}

static bool travel(struct journey *journey, struct error *error) {
    bool is_sound = on_each_leg(journey, begin_leg, error);
    if (journey->why_driven)
        is_sound = drive(journey, is_sound, error);
    else
        is_sound = is_sound && on_each_leg(journey, queue_offers, error) &&
                   on_each_leg(journey, queue_windows, error) &&
                   on_each_leg(journey, queue_waits, error);
    return is_sound && on_each_leg(journey, end_leg, error);
}

static bool capture(struct journey *journey, struct error *error) {
    struct submission *submission = journey->submission;

    if (submission->wants_request)
        return error_set(error, ERROR_INVALID, "a captured operation has no \"request\"");
    if (journey->why_driven)
        return error_set(error, ERROR_INVALID, "the operation cannot be captured: %s",
                         journey->why_driven);
    for (const struct task *task = submission->tasks; task; task = task->next)
        if (!task->is_on_stream)
            return error_set(error, ERROR_INVALID,
                             "a captured bundle cannot hold an operation without GPU memory");
    if (submission_form_flights(submission, error) && replays_arm(journey, error) &&
        travel(journey, error) && replays_keep(journey, error))
        return true;
    replays_cancel(journey);
    return false;
}

/* A context keeps the GPU for its whole time slice while one of its streams waits for another. Once
 * a program has queued such a wait, each operation ahead of it takes a slice of every rank. */
static void pace(const struct journey *journey) {
    const struct task *first = journey->submission->tasks;
    const struct leg *leg = journey->legs;

    if (first->group->flags & COLL_PACE && task_is_collective(first) && !leg->slot_payload &&
        !leg->lane->device->is_under_mps)
        group_pace(first->group);
}

static bool launch(struct journey *journey, struct error *error) {
    struct submission *submission = journey->submission;

    pace(journey);
    submission->is_driven = journey->why_driven;
    if (!submission_form_flights(submission, error) || !submission_launch(submission, error))
        return false;
    if (travel(journey, error))
        return true;
    fail_legs(journey, error);
    return false;
}

bool gpu_submit(struct submission *submission, struct error *error) {
    static _Atomic uint64_t last_serial;
    uint64_t serial = ++last_serial;
    struct journey journey;
    bool succeeded = true;

    memset(&journey, 0, offsetof(struct journey, legs));
    journey.submission = submission;
    BESIDE_CAPTURES;
    for (struct task *task = submission->tasks; task && succeeded; task = task->next) {
        task->group->submission = serial;
        succeeded = !task->is_on_stream || assign_leg(&journey, task, error);
    }
    succeeded = succeeded && journey_choose_routes(&journey, error) &&
                (journey.is_captured ? capture(&journey, error) : launch(&journey, error));
    FOR_EACH_LEG(leg, &journey)
        lane_return(leg->lane);
    return succeeded;
}
