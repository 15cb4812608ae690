#include "daemon/cluster/proxy.h"

#include <utlist.h>

#include "daemon/cluster/refrain.h"
#include "daemon/groups/epoch.h"
#include "ipc/spin.h"

static json_t *identify(const struct request *request) {
    return json_pack("[o o i o]", json_uint(request->epoch->group->id),
                     json_uint(request->epoch->number), request->member->rank,
                     json_uint(request->serial));
}

static json_t *describe(const struct request *request, bool is_admitted, const node_set *audience) {
    const struct operation *operation = request->operation;
    unsigned on_gpu = 0, unaligned = 0;

    for (enum role role = 0; role < N_ROLES; role++) {
        const struct port *port = &request->ports[role];
        on_gpu |= (unsigned)(port->buffer && port->buffer->gpu != NO_GPU) << role;
        unaligned |= (unsigned)(port->offset % operation_element_size(operation, role) > 0) << role;
    }
    json_t *message = json_pack("{so ss si si si sb}", "request", identify(request), "method",
                                methods[operation->method].name, "gpu", request->gpu, "on_gpu",
                                on_gpu, "unaligned", unaligned, "admitted", is_admitted);
    /* Lists of counts are too long to keep outside any quota. */
    bool has_lists = operation->send_starts || operation->recv_starts;
    return refrain_add(message, request->description->json, has_lists ? NULL : audience);
}

/* Until the node's last rank has come, the others have nothing to do with a collective. */
static bool is_urgent(const struct request *request) {
    const struct epoch *epoch = request->epoch;
    return request_family(request) == FAMILY_PAIR ||
           epoch->n_waiting_here + !epoch->collectives[request->member->rank] >=
               epoch->n_members_here;
}

void proxy_announce(struct request *request, bool is_admitted) {
    const struct epoch *epoch = request->epoch;
    bool was_announced = request->is_announced;

    if (request_family(request) == FAMILY_VALUE)
        return;
    request->is_announced = true;
    if (!epoch->has_other_nodes)
        return;

    const node_set *audience = &epoch->nodes;
    node_set peer_node = {0};
    if (request_family(request) == FAMILY_PAIR) {
        const struct member *peer = epoch->group->seats[request->operation->root].member;
        if (!peer || peer->epoch != epoch || !peer->is_remote)
            return;
        rank_set_add(&peer_node, peer->node);
        audience = &peer_node;
    }
    (is_admitted && is_urgent(request) ? cluster_send : cluster_send_lazily)(
        audience, was_announced ? "admit" : "request",
        was_announced ? json_pack("{so}", "request", identify(request))
                      : describe(request, is_admitted, audience));
}

struct newcomer {
    const struct member *member;
    bool is_first_of_node;
};

static void tell_newcomer(const struct request *request, void *context) {
    const struct newcomer *newcomer = context;
    bool is_news = request_family(request) == FAMILY_PAIR
                       ? request->operation->root == newcomer->member->rank
                       : newcomer->is_first_of_node;
    if (is_news && request->is_announced)
        cluster_send_to(newcomer->member->node, "request",
                        describe(request, request->state != REQUEST_PENDING, NULL));
}

void proxy_catch_up(const struct member *newcomer, bool is_first_of_node) {
    epoch_visit_unmatched(newcomer->epoch, tell_newcomer,
                          &(struct newcomer){newcomer, is_first_of_node});
}

/* NULL if the group has been destroyed meanwhile. */
static struct member *member_of(uint32_t from, const json_t *identity) {
    const struct group *group = group_by_id(json_element_uint(identity, 0));
    struct member *member = group ? group->seats[json_element_uint(identity, 2)].member : NULL;
    return member && member->is_remote && member->node == from &&
                   member->epoch->number == json_element_uint(identity, 1) && !member->epoch->error
               ? member
               : NULL;
}

void on_request_message(uint32_t from, json_t *message) {
    json_t *identity = json_object_get(message, "request");
    json_t *params = refrain_read(from, message);
    struct member *member = member_of(from, identity);
    if (!params || !member)
        return;

    struct description *description =
        description_for_member(member, json_member_string(message, "method"), params);
    struct request *request = description && !description->error ? malloc(sizeof(*request)) : NULL;
    if (!request) {
        struct error error;
        error_no_memory(&error);
        description_unref(description);
        epoch_break(member->epoch, &error);
        return;
    }
    *request = (struct request){.description = description,
                                .operation = &description->operation,
                                .member = member,
                                .serial = json_element_uint(identity, 3),
                                .gpu = (int)json_integer_value(json_object_get(message, "gpu"))};
    for (enum role role = 0; role < N_ROLES; role++)
        request->ports[role] =
            (struct port){.offset = json_member_uint(message, "unaligned") >> role & 1,
                          .window = description->operands[role].window,
                          .gpu = request->gpu,
                          .is_remote = true,
                          .is_on_gpu = json_member_uint(message, "on_gpu") >> role & 1,
                          .node = from};
    request_submit(request, UINT64_MAX);
    if (json_is_true(json_object_get(message, "admitted")))
        member_admit(member, request, now_ns());
}

void on_admit_message(uint32_t from, json_t *message) {
    json_t *identity = json_object_get(message, "request");
    struct member *member = member_of(from, identity);
    struct request *request = NULL;

    if (member)
        DL_SEARCH_SCALAR2(member->pending, request, serial, json_element_uint(identity, 3),
                          queue_next);
    if (request)
        member_admit(member, request, now_ns());
}
