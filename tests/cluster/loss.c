#include "tests/cluster/loss.h"

#include <poll.h>

enum {
    N_QUEUED = 400, /* far more than can finish before the loss */
    QUEUED_BYTES = 16 << 20
};

struct scene {
    const struct loss *loss;
    int survivors[2];
    struct member *busy[N_NODES]; /* with data in flight */
    struct request queued[N_NODES][N_QUEUED];
    struct member *idle[N_NODES]; /* a survivor waits for the others */
    struct request waiting;
    struct member *bystanders[2]; /* on the two survivors */
    struct member *locals[2];     /* on one survivor, in a group that the lost node has created */
};

static void queue_work(struct scene *scene) {
    for (int node = 0; node < N_NODES; node++) {
        struct buffer *buffer = buffer_new(scene->busy[node]->wire, QUEUED_BYTES);
        for (int i = 0; i < N_QUEUED; i++)
            scene->queued[node][i] = post_large_sum(scene->busy[node], buffer, buffer);
    }
    for (int node = 0; node < N_NODES; node++)
        assert_ok(reply_to(scene->queued[node][0]));
}

static void set_scene(struct scene *scene) {
    const int lost = scene->loss->node;
    join_across(scene->busy, "busy");
    join_across(scene->idle, "idle");
    struct member *founder = join_on(lost, "local", 2, 0);
    leave(founder);
    leave(join_on(lost, "local", 2, 1));
    for (int rank = 0; rank < 2; rank++) {
        scene->survivors[rank] = (lost + 1 + rank) % N_NODES;
        scene->bystanders[rank] = join_on(scene->survivors[rank], "bystanders", 2, rank);
        scene->locals[rank] = join_on(scene->survivors[0], "local", 2, rank);
    }
    assert_all_pair(scene->bystanders, 2);
    scene->waiting = post_sum(scene->idle[scene->survivors[0]], 1);
    queue_work(scene);
}

static void work_locally(struct scene *scene) {
    for (int rank = 0; rank < 2; rank++)
        scene->locals[rank]->words_used = 0;
    assert_all_pair(scene->locals, 2);
}

static void work_locally_until_answered(struct scene *scene, struct request request) {
    struct pollfd answer = {.fd = request.wire->fd, .events = POLLIN};
    for (int64_t deadline = now_ms() + PATIENCE_MS; poll(&answer, 1, 10) == 0; work_locally(scene))
        assert_true(now_ms() < deadline);
}

static void assert_names_the_node(const struct scene *scene, const json_t *reply) {
    assert_error(reply, "{'kind': 'peer_lost', 'epoch': 1}");
    assert_mentions(reply, cluster.nodes[scene->loss->node]->name);
}

/* Some succeed, and all the rest fail. Returns the last reply. */
static json_t *end_of_queue(const struct request *queued) {
    json_t *reply = NULL;
    bool has_failed = false;
    for (int i = 1; i < N_QUEUED; i++) {
        reply = reply_to(queued[i]);
        has_failed |= !json_at(reply, "result");
        if (has_failed)
            assert_kind(reply, "peer_lost");
    }
    return reply;
}

static void assert_survivors_are_told(struct scene *scene) {
    assert_names_the_node(scene, reply_to(scene->waiting));
    assert_int_equal(*scene->waiting.output, POISON);
    for (int rank = 0; rank < 2; rank++) {
        const int node = scene->survivors[rank];
        assert_names_the_node(scene, end_of_queue(scene->queued[node]));
        assert_names_the_node(scene, reply_to(post_barrier(scene->idle[node])));

        json_t *reply = reply_to(post_barrier(scene->bystanders[rank]));
        assert_kind(reply, "peer_lost");
        int blamed = scene->loss->is_anonymous ? scene->survivors[!rank] : scene->loss->node;
        assert_mentions(reply, cluster.nodes[blamed]->name);
    }
}

static void assert_is_alone(int node) {
    assert_spreads(ask(node, "node.list", "{}"), "{'result': {'state': 'alone'}}");
    json_t *reply = ask(node, "node.list", "{}");
    for (int other = 0; other < N_NODES; other++)
        assert_matches(json_array_get(json_at(reply, "result.nodes"), other),
                       "{'name': 'node%d', 'state': '%s'}", other, other == node ? "up" : "lost");
}

static void assert_all_work_again(struct scene *scene) {
    const int lost = scene->loss->node;
    if (scene->loss->ends_daemon) {
        scene->busy[lost] = join_on(lost, "busy", N_NODES, lost);
        scene->idle[lost] = join_on(lost, "idle", N_NODES, lost);
    } else {
        assert_kind(end_of_queue(scene->queued[lost]), "peer_lost");
    }
    assert_converge(scene->busy, N_NODES);
    assert_converge(scene->idle, N_NODES);
    assert_converge(scene->bystanders, 2);
    work_locally(scene);
    assert_result(info_on(lost, "local"), "{'members': 2, 'broken': false, 'epoch': %" PRId64 "}",
                  scene->locals[0]->epoch);
}

void assert_cluster_outlives(const struct loss *loss) {
    struct scene scene = {.loss = loss};
    set_scene(&scene);
    struct wire *newcomer = connection_to(scene.survivors[0]);

    int64_t start = now_ms();
    loss->cause(loss->node);
    struct request joining = post(newcomer, "group.join", "{'group': 'new', 'size': 1}");
    work_locally_until_answered(&scene, scene.waiting);
    assert_survivors_are_told(&scene);
    print_message("             all were told within %" PRId64 " ms\n", now_ms() - start);
    assert_ok(reply_to(joining));
    assert_ok(call(newcomer, "barrier", "{'group': 'new'}"));
    assert_true(loss->holds_mpirun || cluster_await_mpirun(&cluster, FORMING_TIMEOUT_MS) >= 0);
    for (int rank = 0; rank < 2; rank++)
        assert_is_alone(scene.survivors[rank]);

    for (int rank = 0; rank < 2; rank++) {
        leave(scene.locals[rank]);
        scene.locals[rank] = join_on(scene.survivors[0], "local", 2, rank);
    }
    work_locally(&scene);

    if (loss->holds_mpirun)
        assert_is_alone(loss->node);
    if (loss->mend)
        loss->mend(loss->node);
    form();
    assert_all_work_again(&scene);
}
