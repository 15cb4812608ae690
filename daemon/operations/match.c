#include "daemon/operations/match.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/cluster/span.h"
#include "daemon/groups/activity.h"
#include "daemon/groups/epoch.h"
#include "daemon/groups/value.h"
#include "daemon/run/chore.h"
#include "daemon/run/scheduler.h"
#include "daemon/service/call.h"
#include "ipc/spin.h"

static const struct procedure *procedure_of(enum method method) {
    switch (methods[method].family) {
    case FAMILY_SPARSE:
        return &sparse_procedure;
    case FAMILY_SPLIT:
        return &split_procedure;
    case FAMILY_VALUE:
        return method == METHOD_PUBLISH ? &publish_procedure : &fetch_procedure;
    default:
        return &dense_procedure;
    }
}

static enum family family_of(const struct match *match) {
    return methods[match->operation->method].family;
}

static bool is_collective(const struct match *match) {
    return family_of(match) != FAMILY_PAIR && family_of(match) != FAMILY_VALUE;
}

static void match_free(struct match *match) {
    if (match->procedure->clear_state)
        match->procedure->clear_state(match->state);
    error_free(match->error);
    epoch_unref(match->epoch);
    spares_give(&spares, match);
}

static void start_over(struct match *match) {
    struct request *request = match->requests[0];
    uint64_t timeout_ms = request->description->timeout_ms;
    struct error error;

    match_free(match);
    request->match = NULL;
    request->state = REQUEST_ADMITTED;
    if (now_ns() - request->admitted_ns < timeout_ms * MILLISECOND) {
        fetch_admit(request);
        return;
    }
    error_set(&error, ERROR_TIMEOUT,
              "for %" PRIu64
              " ms, values were replaced on their nodes before they could be fetched",
              timeout_ms);
    request_cancel(request, &error);
}

static void match_finish(struct match *match) {
    struct epoch *epoch = match->epoch;
    const struct error *error = match->error;

    if (error && epoch->error)
        error = epoch->error;
    if (is_collective(match))
        DL_DELETE(epoch->matched, match);
    /* The clients go on while the books are kept. */
    for (uint32_t i = 0; !error && i < match->n; i++)
        if (match->requests[i]->call)
            call_expect_success(match->requests[i]->call, match->requests[i]);
    activity_note_match(match, error);
    for (uint32_t i = 0; i < match->n; i++)
        request_finish(match->requests[i], error, match->written);
    match_free(match);
}

static void match_continue(struct match *match) {
    struct epoch *epoch = match->epoch;
    struct error error;

    while (!match->busy && !match->is_parked && !match->error && *match->next_stage)
        if (!(*match->next_stage++)(match, &error))
            match->error = error_keep(&error);
    if (match->busy || match->is_parked)
        return;

    if (match->error && match->procedure->starts_over && match->procedure->starts_over(match)) {
        start_over(match);
    } else if (match->error && !epoch->error && family_of(match) != FAMILY_VALUE) {
        epoch_break(epoch, match->error);
    } else {
        epoch_ref(epoch);
        if (match->error || !is_collective(match))
            match_finish(match);
        else
            match->succeeded = true;
        /* In order, so that a count of completed collectives says which ones they are. */
        while (epoch->matched && epoch->matched->succeeded)
            match_finish(epoch->matched);
        epoch_unref(epoch);
    }
}

struct user *match_user(const struct match *match) {
    const struct request *first = match->requests[0];
    return first->charge.user ? first->charge.user : user_get(match->epoch->group->owner.uid);
}

void match_start(struct request *const *requests, uint32_t n) {
    struct request *first = requests[0];
    const struct procedure *procedure = procedure_of(first->operation->method);
    size_t size = sizeof(struct match) + n * sizeof(struct request *);
    struct match *match = spares_take(&spares, size + procedure->state_size);

    if (!match) {
        struct error error;
        error_no_memory(&error);
        if (request_family(first) == FAMILY_VALUE)
            request_cancel(first, &error);
        else
            epoch_break(first->epoch, &error);
        return;
    }
    *match = (struct match){.epoch = epoch_ref(first->epoch),
                            .procedure = procedure,
                            .next_stage = procedure->stages,
                            .state = memset((char *)match + size, 0, procedure->state_size),
                            .operation = first->operation,
                            .n = n};
    for (uint32_t i = 0; i < n; i++) {
        struct request *request = match->requests[i] = requests[i];
        if (request->state == REQUEST_WAITING)
            epoch_withdraw(request->epoch, request);
        request->state = REQUEST_MATCHED;
        request->match = match;
        if (request->admitted_ns >= match->matched_ns) {
            match->matched_ns = request->admitted_ns;
            match->last_rank = request->operation->rank;
        }
    }
    if (procedure == &fetch_procedure) /* which waits for values, not for another request */
        match->matched_ns = now_ns();
    if (is_collective(match))
        DL_APPEND(match->epoch->matched, match);
    match_continue(match);
}

static bool spare(struct match *match) {
    struct job *job = match->job;
    match->is_spared =
        match->succeeded || (match->procedure == &dense_procedure && job && job->span &&
                             (ballot_is_waiting(job->span->ballot) || !job_has_more(job)));
    if (match->is_spared && job)
        job->span->is_last_round = true;
    return match->is_spared;
}

void matches_spare(struct epoch *epoch) {
    for (struct match *match = epoch->matched; match && spare(match);)
        match = match->next;
    for (const struct request *request = epoch->requests; request; request = request->next)
        if (request->match && !is_collective(request->match))
            spare(request->match);
}

void match_cancel(struct match *match, const struct error *cause) {
    if (match->is_spared)
        return;
    match->is_cancelled = true;
    if (!match->error)
        match->error = error_keep(cause);
    if (match->job)
        job_fail(match->job, cause);
    if (!match->busy)
        match_finish(match);
}

void match_resume(struct match *match, const struct error *error) {
    match->busy = match->is_parked = false;
    if (error && !match->error)
        match->error = error_keep(error);
    match_continue(match);
}

static void on_job_ended(void *context, const struct error *error, bool written) {
    struct match *match = context;
    match->job = NULL;
    match->written |= written && match->job_is_output;
    match_resume(match, error);
}

bool match_run(struct match *match, struct job *job, bool is_output, struct error *error) {
    const struct request *first = match->requests[0];
    struct ballot_id id = {first->serial, member_node(first->member), match->n_spans};

    if (job && job->has_remote_ports && !job->span) {
        match->n_spans++;
        if (!span_open(job, id,
                       (struct ballot_scope){match->epoch->group->id, match->epoch->number}))
            job_free(TAKE(job));
    }
    if (!job)
        return error_no_memory(error);
    job->family = match->epoch;
    job->user = match_user(match);
    job->callback = on_job_ended;
    job->context = match;
    match->job = job;
    match->job_is_output = is_output;
    match->busy = true;
    for (uint32_t i = 0; (job->transfer.gpus || job->span) && i < match->n; i++)
        request_foretell(match->requests[i], true);
    scheduler_add(job);
    return true;
}

bool match_confirm(struct match *match, struct error *error) {
    if (!match->epoch->has_other_nodes)
        return true;
    struct job *job = job_new((struct transfer){DTYPE_UINT8, .n_sources = match->n});
    for (uint32_t i = 0; job && i < match->n; i++)
        job_set_source(job, i, match->requests[i]->ports[ROLE_SEND], (struct layout){0});
    return match_run(match, job, false, error);
}

static void on_computed(void *match) {
    match_resume(match, NULL);
}

bool match_compute(struct match *match, void (*work)(void *match), struct error *error) {
    match->busy = chore_start(work, on_computed, match);
    return match->busy || error_no_memory(error);
}

bool match_check_capacity(const struct match *match, uint64_t needed, const char *unit,
                          struct error *error) {
    const struct operation *smallest = NULL;
    struct rank_set ranks = {0};

    for (uint32_t i = 0; i < match->n; i++) {
        const struct operation *operation = match->requests[i]->operation;
        if (operation->capacity >= needed || !operation_layout(operation, ROLE_RECV).n_blocks)
            continue;
        rank_set_add(&ranks, operation->rank);
        if (!smallest || operation->capacity < smallest->capacity)
            smallest = operation;
    }
    if (!smallest)
        return true;
    error_set(error, ERROR_INVALID,
              "%s needs room for %" PRIu64 " %s, but the \"capacity\" of rank %u is %" PRIu64,
              methods[smallest->method].name, needed, unit, smallest->rank, smallest->capacity);
    error->ranks = ranks;
    error->needed = needed;
    return false;
}

uint64_t *match_sum_counts(const struct match *match, uint64_t factor, struct error *error) {
    uint64_t *starts = calloc(match->n + 1, sizeof(*starts));
    if (!starts)
        error_no_memory(error);
    for (uint32_t i = 0; starts && i < match->n; i++)
        starts[i + 1] = starts[i] + match->requests[i]->operation->count * factor;
    return starts;
}

void match_report(const struct match *match, json_t *result) {
    for (uint32_t i = 0; i < match->n; i++)
        if (match->requests[i]->call)
            call_report(match->requests[i]->call, match->requests[i]->index, result);
    json_decref(result);
}
