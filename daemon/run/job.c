#include "daemon/run/job.h"

#include "daemon/cluster/span.h"
#include "daemon/reserve.h"
#include "ipc/spin.h"

struct job *job_new(struct transfer transfer) {
    size_t n = transfer.n_sources + transfer.n_targets;
    struct job *job =
        spares_take(&spares, sizeof(*job) + n * (sizeof(struct endpoint) + sizeof(struct port)));
    if (!job)
        return NULL;
    transfer.sources = (struct endpoint *)(job + 1);
    transfer.targets = transfer.sources + transfer.n_sources;
    *job = (struct job){.transfer = transfer, .ports = (struct port *)(transfer.sources + n)};
    return job;
}

void job_free(struct job *job) {
    span_close(job);
    communicator_unref(job->communicator);
    error_free(job->error);
    spares_give(&spares, job);
}

void job_set_source(struct job *job, uint32_t i, struct port port, struct layout layout) {
    struct endpoint *endpoint = &job->transfer.sources[i];
    bool on_host = port.buffer ? port.buffer->gpu == NO_GPU : !port.is_on_gpu;

    job->ports[i] = port;
    job->has_remote_ports |= port.is_remote;
    *endpoint = (struct endpoint){.address = port.is_remote ? (char *)port.offset : NULL,
                                  .on_host = on_host,
                                  .gpu = on_host || !port.buffer ? port.gpu : port.buffer->gpu,
                                  .layout = layout,
                                  .window = port.window,
                                  .is_remote = port.is_remote};
    if (endpoint->gpu != NO_GPU && !port.is_remote)
        job->transfer.gpus |= GPU_BIT(endpoint->gpu);
}

void job_set_target(struct job *job, uint32_t i, struct port port, struct layout layout) {
    job_set_source(job, job->transfer.n_sources + i, port, layout);
}

void job_fail(struct job *job, const struct error *error) {
    if (!job->error)
        job->error = error_keep(error);
}

static bool check_workers(struct job *job) {
    const struct transfer *transfer = &job->transfer;
    bool uses_nccl = job->span ? !transfer->by_link : gpu_set_size(transfer->gpus) > 1;
    bool exchanges_float8 = uses_nccl && !transfer->gathers && transfer->n_sources > 1 &&
                            dtype_is_float(transfer->dtype) && dtype_size(transfer->dtype) == 1;
    struct error error;

    FOR_EACH_GPU(gpu, transfer->gpus) {
        const struct worker *worker = &workers[gpu];
        if (worker->state == WORKER_STARTING)
            return false;
        if (worker->state == WORKER_DOWN)
            worker_lost_error(worker, &error);
        else if (exchanges_float8 && !worker->reduces_float8)
            error_set(&error, ERROR_INVALID, "NCCL cannot reduce the \"dtype\" %s on an %s",
                      dtype_names[transfer->dtype], worker->model);
        else
            continue;
        job_fail(job, &error);
        return false;
    }
    return true;
}

/* Addresses hold only while the workers live, so they are looked up when the job is about to run.
 */
static bool find_addresses(struct job *job) {
    for (uint32_t i = 0, n = job_n_ports(job); i < n; i++) {
        const struct port *port = &job->ports[i];
        if (!port->buffer)
            continue;
        if (port->buffer->error)
            job_fail(job, port->buffer->error);
        if (!port->buffer->address)
            return false;
        job->transfer.sources[i].address = port->buffer->address + port->offset;
    }
    job->extent = transfer_extent(&job->transfer);
    return true;
}

static bool resolve(struct job *job) {
    struct transfer *transfer = &job->transfer;
    struct error error;

    if (!check_workers(job) || !find_addresses(job))
        return false;
    for (uint32_t i = 0; i < job_n_ports(job); i++) {
        const struct port *port = &job->ports[i];
        struct endpoint *endpoint = &transfer->sources[i];
        if (endpoint->gpu == NO_GPU && !port->is_remote)
            endpoint->gpu = gpu_set_next(transfer->gpus, 0);
        if (port->rounds)
            port->rounds->base = port->rounds->wanted;
        if (port->buffer)
            job->uses_bridge |=
                transfer->by_link ? !endpoint->on_host : endpoint->on_host && transfer->gpus;
    }
    job->resolved = true;
    if (job->extent && !job->span && gpu_set_size(transfer->gpus) > 1 &&
        !(job->communicator =
              communicator_get(transfer->gpus, transfer_is_collective(transfer), &error)))
        job_fail(job, &error);
    return job_has_more(job);
}

/* Extends the range to the nearest edge of a window, once every window that it needs is there. */
static bool open_range(struct job *job) {
    uint64_t low = job->cursor.low, high = MIN(job->extent, low + transfer_stride(&job->transfer));
    bool offered = true;

    for (uint32_t i = 0; i < job_n_ports(job); i++) {
        const struct port *port = &job->ports[i];
        if (!port->window || low >= endpoint_extent(&job->transfer, &job->transfer.sources[i]))
            continue;
        high = MIN(high, (low / port->window + 1) * port->window);
        if (port->is_remote)
            continue;
        struct rounds *rounds = port->rounds;
        uint32_t wanted = rounds->base + (uint32_t)(low / port->window) + 1;
        if (wanted > rounds->wanted) {
            if (job->n_batches)
                return false;
            rounds->wanted = wanted;
            rounds->wanted_ns = now_ns();
            atomic_store(&rounds->cell->done, wanted - 1);
            if (wanted > 1)
                rounds->on_done(rounds->context);
        }
        offered &= !rounds_are_awaited(rounds);
    }
    if (offered)
        job->cursor.high = high;
    return offered;
}

bool job_prepare_rider(struct job *job) {
    if (job->next_rider == job->n_riders || job->cursor.low < job->extent)
        return false;
    job->load_rider(job->context, job);
    if (!find_addresses(job))
        return false;
    job->next_rider++;
    job->cursor = (struct cursor){.high = job->extent};
    return !job->error;
}

bool job_prepare(struct job *job) {
    if (!job->resolved && !resolve(job))
        return false;
    if (!job->span && job->communicator && !job->communicator->ready) {
        if (job->communicator->error)
            job_fail(job, job->communicator->error);
        return false;
    }
    if (job->next_rider < job->n_riders && job->cursor.low == job->extent)
        return job_prepare_rider(job);
    return job->cursor.low < job->cursor.high || open_range(job);
}

void job_finish_range(struct job *job) {
    job->cursor = (struct cursor){.low = job->cursor.high, .high = job->cursor.high};
}

bool job_has_more(const struct job *job) {
    return !job->error && (!job->resolved || job->cursor.low < job->extent ||
                           job->next_rider < job->n_riders || (job->span && !job->span->has_met));
}
