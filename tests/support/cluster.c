#include "tests/support/cluster.h"

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/wire.h"

enum {
    MPIRUN_EXIT_MS = 10000
};

/* The environment takes precedence, so that a caller can name other interfaces and launchers. */
static const char *const mpi_settings[][2] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    {"OMPI_MCA_plm", "isolated"}, /* needs no ssh */
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,tcp"},
    {"OMPI_MCA_btl_tcp_if_include", "lo"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
    {"OMPI_MCA_odls_base_sigkill_timeout", "0"}, /* or ending a job takes seconds */
};

bool cluster_is_possible(void) {
    AUTO_FREE char *program = program_path("colld-link");
    return access(program, X_OK) == 0;
}

bool cluster_add(struct cluster *cluster, const char *config) {
    assert(cluster->n_nodes < MAX_TEST_NODES);
    char name[16];
    snprintf(name, sizeof name, "node%d", cluster->n_nodes);
    struct daemon *colld = daemon_start_as(name, config);
    if (colld)
        cluster->nodes[cluster->n_nodes++] = colld;
    return colld != NULL;
}

static _Noreturn void become_mpirun(const struct cluster *cluster, int output) {
    const char *arguments[5 + 8 * MAX_TEST_NODES] = {"mpirun", "--bind-to", "none",
                                                     "--oversubscribe"};
    const char **next = arguments + 4, *link = program_path("colld-link");
    char counts[MAX_TEST_NODES][2] = {0};
    for (int i = 0; i < cluster->n_nodes; i++) {
        if (i > 0)
            *next++ = ":";
        if (cluster->hosts[i]) {
            *next++ = "--host";
            *next++ = cluster->hosts[i];
        }
        counts[i][0] = *(cluster->links ? cluster->links + i : "1");
        const char *context[] = {"-n", counts[i], link, "--socket", cluster->nodes[i]->socket};
        next = mempcpy(next, context, sizeof context);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(mpi_settings); i++)
        setenv(mpi_settings[i][0], mpi_settings[i][1], false);
    /* What a killed mpirun leaves behind then goes with the daemon's directory. */
    setenv("OMPI_MCA_orte_tmpdir_base", cluster->nodes[0]->directory, true);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    if (output >= 0)
        dup2(output, STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execvp(arguments[0], (char **)arguments);
    perror(arguments[0]);
    _exit(127);
}

void cluster_launch(struct cluster *cluster, int output) {
    assert(cluster->mpirun == 0);
    cluster->mpirun = fork();
    assert(cluster->mpirun >= 0);
    if (cluster->mpirun == 0)
        become_mpirun(cluster, output);
}

int cluster_await_mpirun(struct cluster *cluster, int timeout_ms) {
    assert(cluster->mpirun > 0);
    int status;
    for (int64_t deadline = now_ms() + timeout_ms; waitpid(cluster->mpirun, &status, WNOHANG) == 0;
         sleep_ms(2))
        if (now_ms() >= deadline)
            return -1;
    cluster->mpirun = 0;
    return status;
}

static bool all_are(const struct cluster *cluster, const char *state) {
    for (int i = 0; i < cluster->n_nodes; i++) {
        if (cluster->nodes[i]->pid == 0)
            continue;
        AUTO_JSON json_t *nodes = daemon_ask(cluster->nodes[i], "node.list");
        if (strcmp(string_at(nodes, "state"), state) != 0)
            return false;
    }
    return true;
}

static bool await_state(struct cluster *cluster, const char *state) {
    for (int64_t deadline = now_ms() + FORMING_TIMEOUT_MS; !all_are(cluster, state); sleep_ms(5)) {
        bool has_ended = cluster->mpirun && cluster_await_mpirun(cluster, 0) >= 0;
        if (has_ended || now_ms() > deadline) {
            fprintf(stderr, "the nodes are not all %s%s\n", state,
                    has_ended ? ", and mpirun has ended" : "");
            return false;
        }
    }
    return true;
}

static void end_mpirun(struct cluster *cluster) {
    static const int signals[] = {SIGTERM, SIGKILL};
    for (size_t i = 0; i < ARRAY_LENGTH(signals) && cluster->mpirun; i++) {
        kill(cluster->mpirun, signals[i]);
        cluster_await_mpirun(cluster, MPIRUN_EXIT_MS);
    }
}

bool cluster_part(struct cluster *cluster) {
    end_mpirun(cluster);
    return await_state(cluster, "alone");
}

bool cluster_form(struct cluster *cluster) {
    for (int i = 0; i < cluster->n_nodes; i++)
        if (!daemon_runs(cluster->nodes[i]) && !daemon_relaunch(cluster->nodes[i]))
            return false;
    if (cluster->n_nodes == 1)
        return true;
    if (!cluster_part(cluster))
        return false;
    cluster_launch(cluster, -1);
    return await_state(cluster, "joined");
}

/* mpirun may start its processes in any order. */
static int rank_of(pid_t pid) {
    static const char name[] = "OMPI_COMM_WORLD_RANK=";
    AUTO_FREE char *entry = NULL;
    char path[64];
    size_t capacity = 0;
    int rank = -1;
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    while (getdelim(&entry, &capacity, '\0', file) > 0)
        if (strncmp(entry, name, strlen(name)) == 0)
            rank = (int)strtol(entry + strlen(name), NULL, 10);
    fclose(file);
    return rank;
}

pid_t cluster_link(const struct cluster *cluster, int node, int lane) {
    int rank = lane;
    for (int i = 0; i < node; i++)
        rank += cluster->links ? cluster->links[i] - '0' : 1;
    char path[64], children[256] = "";
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", cluster->mpirun, cluster->mpirun);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *next = fgets(children, sizeof children, file);
    fclose(file);
    for (pid_t pid; next && (pid = (pid_t)strtol(next, &next, 10)) > 0;)
        if (rank_of(pid) == rank)
            return pid;
    return 0;
}

bool cluster_stop(struct cluster *cluster) {
    bool clean = true;
    end_mpirun(cluster);
    while (cluster->n_nodes > 0)
        clean &= daemon_stop(cluster->nodes[--cluster->n_nodes]);
    *cluster = (struct cluster){0};
    return clean;
}

void cluster_kill(struct cluster *cluster) {
    for (int i = 0; i < cluster->n_nodes; i++)
        daemon_kill(cluster->nodes[i]);
    cluster_stop(cluster);
}
