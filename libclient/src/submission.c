#include "libclient/src/submission.h"

#include <string.h>
#include <utlist.h>

#include "libclient/src/gpu/gpu.h"
#include "libclient/src/group.h"
#include "libclient/src/request.h"
#include "libclient/src/riders.h"
#include "libclient/src/wait.h"

/* Below the number at which colld stops reading, so that an abort always gets through. */
#define MOST_OPS_IN_FLIGHT (MAX_UNFINISHED_OPS - MAX_BUNDLE_OPS)

static _Thread_local struct {
    unsigned depth;
    struct submission submission;
    const struct error *error;
} bundle;

static bool needs_own_cell(const struct submission *submission, const struct task *task) {
    return task->window || task_has(task, ARRAY_PLAIN) || submission->orders_by_hand;
}

/* Operations on values fail alone, so they keep apart from those that do not, and publishes from
 * fetches, which may time out. */
static bool may_share(const struct submission *submission, const struct task *a,
                      const struct task *b) {
    bool are_alike =
        task_needs_peers(a) ? task_needs_peers(b) : a->operation.method == b->operation.method;
    return are_alike && a->group == b->group && a->script == b->script && !b->flight &&
           !needs_own_cell(submission, b);
}

bool submission_form_flights(struct submission *submission, struct error *error) {
    struct flight **end = &submission->flights;

    for (struct task *first = submission->tasks; first; first = first->next) {
        if (first->flight)
            continue;
        bool is_exclusive = needs_own_cell(submission, first);
        uint32_t n = 1;
        for (const struct task *task = first->next; task && !is_exclusive; task = task->next)
            n += may_share(submission, first, task);
        struct flight *flight = flight_new(first, n);
        if (!flight)
            return error_no_memory(error);
        flight->is_exclusive = is_exclusive;
        for (struct task *task = first; task && flight->n_tasks < n; task = task->next) {
            if (task == first || may_share(submission, first, task)) {
                flight->tasks[flight->n_tasks++] = task;
                flight->n_ops += 1 + task->n_riders;
                task->flight = flight;
            }
        }
        *end = flight;
        end = &flight->sibling;
        submission->n_flights++;
    }
    return true;
}

static bool has_room_now(const struct submission *submission) {
    coll_client *client = submission->client;
    return cells_available(&client->flights) >= submission->n_flights &&
           client->flights.n_ops + submission->n_ops <= MOST_OPS_IN_FLIGHT &&
           ring_has_room(&client->ring, submission->n_ops);
}

static bool has_room(void *context) {
    const struct submission *submission = context;
    flights_poll_oldest(submission->client);
    if (!has_room_now(submission))
        flights_poll_all(submission->client);
    return has_room_now(submission) || submission->client->error;
}

static bool is_pumped(const struct submission *submission, const struct flight *flight) {
    return flight->script ? submission->is_driven : task_has(flight->tasks[0], ARRAY_PLAIN);
}

bool submission_launch(struct submission *submission, struct error *error) {
    coll_client *client = submission->client;
    struct flight *flight;

    HOLD(&client->lock);
    client_wait(client, has_room, submission, NO_DEADLINE);
    LL_FOREACH2(submission->flights, flight, sibling)
        if (!group_is_usable(flight->group, error) || !flight_prepare(flight, error))
            return false;
    if (submission->wants_request && !(submission->request = request_new(client)))
        return error_no_memory(error);

    for (const struct task *task = submission->tasks; task; task = task->next)
        ring_start(client, task, !task->script && !is_pumped(submission, task->flight));
    ring_announce(client);
    LL_FOREACH2(submission->flights, flight, sibling)
        flight_launch(flight, is_pumped(submission, flight), submission->request);
    submission->is_launched = true;
    return true;
}

/* Locked. Gives up a submission of which nothing has been started. */
static void refuse(struct submission *submission, struct error *error) {
    error->written = false;
    struct error cause = *error;
    struct task *task, *next;

    DL_FOREACH(submission->tasks, task) {
        struct error own = cause;
        if (task_needs_peers(task))
            group_refuse(task->group, error->epoch ? &own : error);
    }
    DL_FOREACH_SAFE(submission->tasks, task, next)
        if (!task->flight)
            task_free(task);
    while (submission->flights) {
        struct flight *flight = submission->flights;
        submission->flights = flight->sibling;
        flight_free(flight);
    }
}

static bool holds_nothing_back(void *group) {
    return !((coll_group *)group)->held_back;
}

/* Locked. Lets other threads settle and free its flights. */
static void let_go(struct submission *submission) {
    struct flight *flight;

    /* colld puts a replay ahead of every operation whose data is not ready. */
    LL_FOREACH2(submission->flights, flight, sibling)
        if (flight->group->n_replays)
            client_wait(submission->client, holds_nothing_back, flight->group, NO_DEADLINE);
    LL_FOREACH2(submission->flights, flight, sibling)
        flight->is_submitting = false;
    client_hand_over(submission->client);
    if (submission->client->n_sleepers)
        pthread_cond_broadcast(&submission->client->input_came);
}

/* A receive would otherwise wait for such a send, and in a ring every rank for the next. */
static void copy_overwritten_sends(struct task *tasks) {
    struct footprint received = {0};
    struct task *task;

    DL_FOREACH(tasks, task)
        if (task->operation.method == METHOD_RECV && task->group->flags & COLL_COPY_OVERLAPS)
            footprint_add(&received, task->extents);
    DL_FOREACH(tasks, task)
        if (task->operation.method == METHOD_SEND && footprint_collides(&received, task->extents))
            task_copy_input(task);
}

static bool start(struct submission *submission, struct error *error) {
    bool uses_streams = false, has_results = false;

    if (submission->n_ops > 1)
        copy_overwritten_sends(submission->tasks);
    for (const struct task *task = submission->tasks; task; task = task->next) {
        atomic_store_explicit(&task->group->thread, pthread_self(), memory_order_relaxed);
        uses_streams |= task->is_on_stream;
        has_results |= method_has_result(task->operation.method);
        if (task_has(task, ARRAY_PLAIN) && !staging_open(submission->client, error))
            return false;
        /* No stream puts it behind the replays that have been launched. */
        if (!task->is_on_stream && task->group->n_replays && !gpu_await_replays(task->group, error))
            return false;
    }
    /* A result finds its task by its index. */
    if (has_results && !riders_dismount(&submission->tasks, error))
        return false;
    if (uses_streams)
        return gpu_submit(submission, error);
    return submission_form_flights(submission, error) && submission_launch(submission, error);
}

/* `is_sound` is false if the error already says why it is refused. */
static coll_status submit(struct submission *submission, bool is_sound, coll_request **request,
                          struct error *error) {
    submission->wants_request = request;
    bool succeeded = is_sound && start(submission, error);

    pthread_mutex_lock(&submission->client->lock);
    if (submission->is_launched)
        let_go(submission);
    else
        refuse(submission, error);
    pthread_mutex_unlock(&submission->client->lock);

    if (succeeded && request)
        *request = submission->request;
    else
        coll_request_free(submission->request);
    return status_of(succeeded, error);
}

bool draft_open(struct draft *draft, coll_group *group, enum method method, coll_stream stream) {
    draft->task = NULL;
    draft->is_sound = group_check(group, &draft->error);
    if (!draft->is_sound)
        return false;
    if ((draft->task = task_new(group, method))) {
        draft->task->stream = stream;
        return true;
    }
    draft->is_sound = error_no_memory(&draft->error);
    HOLD(&group->client->lock);
    group_refuse(group, &draft->error);
    return false;
}

bool draft_require(struct draft *draft, const void *argument, const char *name) {
    draft->is_sound = draft->is_sound && check_given(argument, name, &draft->error);
    return draft->is_sound;
}

void draft_name(struct draft *draft, const char *name) {
    if (!draft_require(draft, name, "name"))
        return;
    json_auto_t *json = json_string(name);
    if (!json || !name_is_valid(name))
        draft->is_sound = error_set(&draft->error, ERROR_INVALID,
                                    "\"name\" must be 1 to %d bytes of UTF-8 without control "
                                    "characters",
                                    MAX_NAME_BYTES);
    else if (!(draft->task->name = strdup(name)))
        draft->is_sound = error_no_memory(&draft->error);
}

static bool check_bundled(const struct task *task, bool wants_request, struct error *error) {
    if (wants_request)
        return error_set(
            error, ERROR_INVALID,
            "an operation in a bundle can neither have a \"request\" nor be waited for");
    if (bundle.submission.n_ops == MAX_BUNDLE_OPS)
        return error_set(error, ERROR_LIMIT, "a bundle holds at most %d operations",
                         MAX_BUNDLE_OPS);
    return task->group->client == bundle.submission.client ||
           error_set(error, ERROR_INVALID, "the thread has a bundle open on another client");
}

coll_status draft_submit(struct draft *draft, coll_request **request) {
    struct error *error = &draft->error;
    struct task *task = draft->task;
    const struct task *bundled = bundle.depth ? bundle.submission.tasks : NULL;
    bool is_sound = draft->is_sound && task_check(task, bundled ? bundled->prev : NULL, error) &&
                    (!bundle.depth || check_bundled(task, request, error));

    if (bundle.depth && is_sound) {
        if (bundled && rider_add(bundled->prev, task)) {
            HOLD(&task->group->client->lock);
            task_free(task);
        } else {
            DL_APPEND(bundle.submission.tasks, task);
        }
        bundle.submission.n_ops++;
        return COLL_OK;
    }
    if (bundle.depth && !bundle.error)
        bundle.error = error_keep(error);
    if (!task)
        return failure_report(error);
    struct submission single = {.client = task->group->client, .n_ops = 1};
    DL_APPEND(single.tasks, task);
    return submit(&single, is_sound, request, error);
}

void bundle_discard(const coll_client *client) {
    struct task *task, *next;
    if (!bundle.depth || bundle.submission.client != client)
        return;
    DL_FOREACH_SAFE(bundle.submission.tasks, task, next)
        task_free(task);
    error_free(TAKE(bundle.error));
    bundle.depth = 0;
}

coll_status coll_bundle_begin(coll_client *client) {
    struct error error;
    if (!client_check(client, &error))
        return failure_report(&error);
    if (!bundle.depth)
        bundle.submission = (struct submission){.client = client};
    if (bundle.submission.client != client) {
        error_set(&error, ERROR_INVALID, "the thread has a bundle open on another client");
        return failure_report(&error);
    }
    bundle.depth++;
    return COLL_OK;
}

coll_status coll_bundle_end(coll_client *client, coll_request **request) {
    struct error error;
    if (!client_check(client, &error))
        return failure_report(&error);
    if (!bundle.depth || bundle.submission.client != client) {
        error_set(&error, ERROR_INVALID, "the thread has no bundle open on this client");
        return failure_report(&error);
    }
    if (--bundle.depth) {
        if (!request)
            return COLL_OK;
        error_set(&error, ERROR_INVALID, "only the outermost end of a bundle gives a \"request\"");
        bundle.error = bundle.error ? bundle.error : error_keep(&error);
        return failure_report(&error);
    }
    bool is_sound = check_kept(bundle.error, &error);
    error_free(TAKE(bundle.error));
    return submit(&bundle.submission, is_sound, request, &error);
}

coll_status coll_register(coll_group *group, const void *memory, size_t size) {
    struct array array = {.address = (char *)memory, .bytes = size};
    struct error error;

    if (!group_check(group, &error))
        return failure_report(&error);
    if (!size)
        return COLL_OK;
    bool succeeded =
        array_identify(group->client, &array, NULL, &error) || error_prefix(&error, "\"memory\" ");
    if (succeeded && array.kind == ARRAY_PLAIN)
        succeeded = staging_open(group->client, &error);
    else if (succeeded && array.kind == ARRAY_GPU)
        succeeded = gpu_register(group, &array, &error);
    if (array.region)
        array.region->n_users--;
    return status_of(succeeded, &error);
}
