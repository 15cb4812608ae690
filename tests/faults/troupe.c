#include "tests/faults/troupe.h"

#include <assert.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/rank.h"

static struct role {
    pid_t actor, understudy; /* 0 if there is none */
    sem_t *cues;             /* two, which its processes use in turn */
    unsigned n_processes;
} roles[MAX_CLIENTS];

static struct stage *stage;
static const struct cluster *nodes;
static void (*pass_time)(void);
static bool has_lost_one;

void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert(memory != MAP_FAILED);
    return memory;
}

pid_t fork_child(void) {
    pid_t pid = fork();
    assert(pid >= 0);
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

void troupe_prepare(struct stage *shared, const struct cluster *cluster,
                    void (*while_waiting)(void)) {
    stage = shared;
    nodes = cluster;
    pass_time = while_waiting;
    for (int client = 0; client < stage->n_clients; client++)
        roles[client].cues = shared_memory(2 * sizeof(sem_t));
}

static sem_t *latest_cue(const struct role *role) {
    return &role->cues[role->n_processes % 2];
}

static _Noreturn void become_client(int client) {
    const struct role *role = &roles[client];
    int node = client % nodes->n_nodes;
    rank_begin(client, stage->boards);
    self = (struct rank){.index = client,
                         .style = STYLE_MIXED,
                         .seed = derive_seed(stage->seed, role->n_processes * MAX_CLIENTS + client),
                         .worker = {(char)((stage->on_gpu ? 'a' : '0') + node)},
                         .on_gpu = stage->on_gpu,
                         .across_places = nodes->n_nodes > 1,
                         .colld = nodes->nodes[node]};
    if (stage->on_gpu)
        gpu = gpu_open();
    while (sem_wait(latest_cue(role)) != 0)
        ;
    client_run(stage);
}

static void hire_understudy(int client) {
    struct role *role = &roles[client];
    role->n_processes++;
    sem_init(latest_cue(role), true, 0);
    if ((role->understudy = fork_child()) == 0)
        become_client(client);
}

static void promote_understudy(int client) {
    struct role *role = &roles[client];
    stage->clients[client].connecting_us = 0;
    role->actor = role->understudy;
    sem_post(latest_cue(role));
    hire_understudy(client);
}

static void report_loss(int client, int status) {
    fprintf(stderr, "process %d has ended with status %#x\n", client, status);
    has_lost_one = true;
}

static void reap(int client, pid_t *pid) {
    int status = SIGKILL;
    while (*pid && waitpid(*pid, &status, WNOHANG) == 0)
        pass_time();
    if (status != SIGKILL)
        report_loss(client, status);
    *pid = 0;
}

static void kill_process(pid_t pid) {
    if (pid)
        kill(pid, SIGKILL);
}

void troupe_start_all(void) {
    for (int client = 0; client < stage->n_clients; client++) {
        hire_understudy(client);
        promote_understudy(client);
    }
}

void troupe_kill_all(void) {
    for (int client = 0; client < stage->n_clients; client++) {
        kill_process(roles[client].actor);
        kill_process(roles[client].understudy);
    }
    for (int client = 0; client < stage->n_clients; client++) {
        reap(client, &roles[client].actor);
        reap(client, &roles[client].understudy);
    }
}

void troupe_replace(int client) {
    for (int number = 0; number < stage->n_clients; number++) {
        uint32_t epoch = atomic_exchange(&stage->clients[client].epochs[number], 0);
        if (epoch > stage->groups[number].killed_epoch) {
            stage->groups[number].killed_us = now_us();
            stage->groups[number].killed_epoch = epoch;
        }
    }
    kill_process(roles[client].actor);
    reap(client, &roles[client].actor);
    promote_understudy(client);
}

void troupe_stop(int client) {
    if (roles[client].actor)
        kill(roles[client].actor, SIGSTOP);
}

void troupe_resume(int client) {
    stage->clients[client].resumed_us = now_us();
    if (roles[client].actor)
        kill(roles[client].actor, SIGCONT);
}

bool troupe_is_well(void) {
    for (int client = 0, status; client < stage->n_clients; client++) {
        if (roles[client].actor && waitpid(roles[client].actor, &status, WNOHANG) != 0) {
            roles[client].actor = 0;
            report_loss(client, status);
        }
        if (stage->boards[client].n_complaints > 0)
            return false;
    }
    return !has_lost_one;
}

void troupe_print_whereabouts(void) {
    for (int client = 0; client < stage->n_clients; client++) {
        rank_print_whereabouts(client, &stage->boards[client]);
        fprintf(stderr, "    pid %d, in round %u\n", roles[client].actor,
                stage->clients[client].round);
    }
}
