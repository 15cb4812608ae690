#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"
#include "libclient/collctl/bench/bench.h"
#include "libclient/collctl/method/device.h"

#define TRIAL_BYTES (4 * MiB)
#define TRIAL_ITERATIONS 3

const struct argp doctor_argp = {
    .doc = "\vRun it as the user, and in the container, that will run the jobs. The exit status is "
           "1 if a check has failed; notes and warnings leave it at 0."};

void doctor_report(struct doctor *doctor, const char *check, enum verdict verdict,
                   const char *advice, const char *format, ...) {
    static const char *const verdicts[] = {"ok", "note", "warning", "failed"};
    va_list arguments;

    va_start(arguments, format);
    json_t *finding = json_vsprintf(format, arguments);
    va_end(arguments);

    if (!doctor->invocation->json) {
        printf("%-8s %-12s %s\n", verdicts[verdict], check,
               finding ? json_string_value(finding) : "");
        if (advice)
            printf("%21s -> %s\n", "", advice);
        fflush(stdout);
    }
    json_array_append_new(doctor->checks,
                          json_pack("{ss ss so* ss*}", "check", check, "verdict", verdicts[verdict],
                                    "finding", finding, "advice", advice));
    doctor->has_failed |= verdict == VERDICT_FAILED;
}

static const char *advice_on_connecting(coll_status status) {
    if (status == COLL_DENIED)
        return "Join the socket's Unix group (colld, with the package), and log in again.";
    if (status == COLL_LIMIT)
        return "Close some clients, or raise \"connections\" in colld's \"limits\".";
    return "Start colld, or name its socket with --socket or $COLLD_SOCKET.";
}

/* The connection ends here, since the trials fork. */
static int ask_daemon(struct doctor *doctor) {
    AUTO_DISCONNECT coll_client *client = NULL;
    const struct {
        const char *method;
        json_t **answer;
    } questions[] = {{"status", &doctor->status},
                     {"node.list", &doctor->cluster},
                     {"node.limits", &doctor->limits},
                     {"gpu.list", &doctor->gpus}};

    coll_status status = coll_connect(doctor->invocation->socket, &client);
    for (size_t i = 0; status == COLL_OK && i < ARRAY_LENGTH(questions); i++) {
        AUTO_FREE char *reply = NULL;
        status = coll_call(client, questions[i].method, NULL, &reply);
        *questions[i].answer = status == COLL_OK ? json_loads(reply, 0, NULL) : NULL;
    }
    if (status != COLL_OK)
        doctor_report(doctor, "daemon", VERDICT_FAILED,
                      status == COLL_INVALID && doctor->status
                          ? "Restart colld, so that it is of collctl's version."
                          : advice_on_connecting(status),
                      "%s", coll_last_error());
    return exit_status_for(status);
}

static uint64_t all_reduce_bit(void) {
    size_t i = 0;
    while (strcmp(bench_operations[i]->name, "all_reduce") != 0)
        i++;
    return UINT64_C(1) << i;
}

static void try_all_reduce(struct doctor *doctor, enum memory memory, size_t ranks,
                           const char *advice) {
    struct bench_options options = bench_options;
    struct row row;

    options.ranks = ranks;
    options.operations = all_reduce_bit();
    options.sizes = (struct sizes){1, {TRIAL_BYTES}};
    options.iterations = TRIAL_ITERATIONS;
    options.memory = memory;
    /* The host slot would bypass the workers, and with them IPC and NCCL. */
    options.route = memory == MEMORY_GPU ? COLL_ROUTE_NO_COPY : COLL_ROUTE_AUTO;
    if (bench_run_quietly(doctor->invocation, &options, &row) == EXIT_SUCCESS)
        doctor_report(doctor, "all-reduce", VERDICT_OK, NULL,
                      "%zu ranks, %zu MiB of %s memory: right, in %.0f us", ranks,
                      (size_t)(row.size / MiB), memory_name(memory), row.measurement.time_us);
    else
        doctor_report(doctor, "all-reduce", VERDICT_FAILED, advice,
                      "%zu ranks on %s memory: failed, or gave wrong values", ranks,
                      memory_name(memory));
}

static void examine(struct doctor *doctor) {
    doctor_check_node(doctor);
    size_t n_gpus = doctor_check_gpus(doctor);

    try_all_reduce(doctor, MEMORY_HOST, 2, "See the error above and colld's log.");
    if (n_gpus && !device_is_supported())
        doctor_report(doctor, "all-reduce", VERDICT_WARNING,
                      "Use a collctl that was built with CUDA.", "not tried on GPU memory");
    else if (n_gpus)
        try_all_reduce(
            doctor, MEMORY_GPU, MAX(n_gpus, 2),
            "This process must see colld's GPUs ($CUDA_VISIBLE_DEVICES) and have its MPS "
            "settings. For NCCL's errors, set NCCL_DEBUG=WARN for colld.");
}

int command_doctor(const struct invocation *invocation) {
    struct doctor doctor = {invocation, .checks = json_array()};

    query_start_clock();
    int status = ask_daemon(&doctor);
    alarm(0);
    if (status == EXIT_SUCCESS)
        examine(&doctor);

    json_auto_t *report =
        json_pack("{sb sO* so}", "ok", !doctor.has_failed, "node",
                  json_object_get(doctor.status, "node"), "checks", doctor.checks);
    if (invocation->json)
        print_json(report);
    json_decref(doctor.status);
    json_decref(doctor.cluster);
    json_decref(doctor.limits);
    json_decref(doctor.gpus);
    return status == EXIT_SUCCESS && doctor.has_failed ? EXIT_REFUSED : status;
}
