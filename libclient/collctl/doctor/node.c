/* The checks that need no GPU. */
#include <string.h>
#include <unistd.h>

#include "doctor.h"

/* Each client takes two descriptors, and GPU memory one for each piece. */
#define ENOUGH_OPEN_FILES 4096
#define NEARLY_FULL 0.9

static void check_daemon(struct doctor *doctor) {
    const char *version = text_at(doctor->status, "version");
    bool differs = strcmp(version, COLLD_VERSION) != 0;

    doctor_report(doctor, "daemon", differs ? VERDICT_WARNING : VERDICT_OK,
                  differs ? "Restart colld: collctl is version " COLLD_VERSION "." : NULL,
                  "colld %s answers on node %s, the only one checked", version,
                  text_at(doctor->status, "node"));
}

static void check_cluster(struct doctor *doctor) {
    const json_t *cluster = doctor->cluster;
    const char *state = text_at(cluster, "state");

    if (strcmp(state, "joined") == 0)
        doctor_report(doctor, "cluster", VERDICT_OK, NULL, "joined, with %zu nodes",
                      json_array_size(json_object_get(cluster, "nodes")));
    else if (*text_at(cluster, "error"))
        doctor_report(doctor, "cluster", VERDICT_WARNING,
                      "Restart the daemon that was lost, if any, and then the links.",
                      "has come apart: %s", text_at(cluster, "error"));
    if (json_array_size(json_object_get(cluster, "clashes")))
        doctor_report(doctor, "cluster", VERDICT_WARNING,
                      "Destroy all but one of each name that collctl nodes lists.",
                      "several groups have the same name");
}

static void check_permissions(struct doctor *doctor) {
    long long user = integer_at(doctor->limits, "user");

    if (user == 0)
        doctor_report(doctor, "permissions", VERDICT_NOTE,
                      "colld needs no privileges; give it a user of its own.",
                      "user %u may use the socket; colld runs as root", geteuid());
    else
        doctor_report(doctor, "permissions", VERDICT_OK, NULL,
                      "user %u may use the socket; colld runs as user %lld", geteuid(), user);
}

static bool check_quota(struct doctor *doctor, const json_t *quota) {
    long long held = integer_at(quota, "held"), limit = integer_at(quota, "limit");

    if ((double)held < NEARLY_FULL * (double)limit)
        return true;
    doctor_report(doctor, "limits", VERDICT_WARNING,
                  "Release some, or raise it under \"limits\" in colld's configuration.",
                  "this user holds %lld \"%s\" of %lld", held, text_at(quota, "resource"), limit);
    return false;
}

static void check_limits(struct doctor *doctor) {
    const json_t *limits = doctor->limits;
    long long files = integer_at(limits, "open_files");
    bool has_room = files >= ENOUGH_OPEN_FILES;
    json_t *quota;
    size_t i;

    if (!has_room)
        doctor_report(doctor, "limits", VERDICT_WARNING,
                      "Raise LimitNOFILE in colld's unit, or ulimit -n where it starts.",
                      "colld may open only %lld files", files);
    if (integer_at(limits, "address_space") < INT64_MAX) {
        has_room = false;
        doctor_report(doctor, "limits", VERDICT_WARNING,
                      "Remove LimitAS or ulimit -v: colld maps its clients' memory, and CUDA "
                      "reserves far more than it uses.",
                      "colld's address space is limited to %lld bytes",
                      integer_at(limits, "address_space"));
    }
    json_array_foreach(json_object_get(limits, "quotas"), i, quota)
        has_room &= check_quota(doctor, quota);
    if (has_room)
        doctor_report(doctor, "limits", VERDICT_OK, NULL,
                      "colld may open %lld files, and this user is within its quotas", files);
}

static void check_cores(struct doctor *doctor) {
    long long cores = integer_at(doctor->limits, "cores");
    long long wanted = 1 + (long long)json_array_size(json_object_get(doctor->gpus, "gpus"));

    if (cores && cores < wanted)
        doctor_report(doctor, "cores", VERDICT_WARNING,
                      "Widen colld's CPU affinity: it and each GPU's worker spin while work flows.",
                      "colld may use %lld cores, and wants %lld", cores, wanted);
}

void doctor_check_node(struct doctor *doctor) {
    check_daemon(doctor);
    check_cluster(doctor);
    check_permissions(doctor);
    check_limits(doctor);
    check_cores(doctor);
}
