#include "tests/service/library.h"

void check_coll_status(coll_status actual, coll_status expected, const char *file, int line) {
    if (actual == expected)
        return;
    print_error("expected %s but got %s; the latest error is: %s\n", coll_status_name(expected),
                coll_status_name(actual), coll_last_error());
    _fail(file, line);
}

static void release_client(void *client) {
    coll_disconnect(client);
}

coll_client *client_new(void) {
    coll_client *client;
    assert_succeeds(coll_connect(colld->socket, &client));
    return defer(release_client, client);
}

coll_group *seat_with(coll_client *client, int rank, int size, coll_join_options options) {
    coll_group *group;
    options.size = sizeof options;
    options.timeout_ms = options.timeout_ms ? options.timeout_ms : PATIENCE_MS;
    assert_succeeds(coll_group_join(client, "g", rank, size, &options, &group));
    return group;
}

coll_group *seat(coll_client *client, int rank, int size) {
    return seat_with(client, rank, size, (coll_join_options){0});
}

void seat_all(coll_client *client, coll_group **groups, int size) {
    for (int rank = 0; rank < size; rank++)
        groups[rank] = seat(client, rank, size);
}

coll_status barrier(coll_group *group) {
    coll_status status = coll_barrier(group, NULL);
    return status == COLL_OK ? coll_group_wait(group) : status;
}
