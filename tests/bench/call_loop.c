/* The loop that python_client.py times in Python, in C. It loads this with ctypes, so that both
 * loops run in one process on the same arrays. */
#include "collclient.h"

bool call_loop_open(void **shared, size_t size);
bool call_loop_run(const void *send, void *recv, size_t count, long n_calls);

static coll_client *client;
static coll_group *group;

bool call_loop_open(void **shared, size_t size) {
    return coll_connect(NULL, &client) == COLL_OK &&
           coll_group_join(client, "bench-c", 0, 1, NULL, &group) == COLL_OK &&
           coll_alloc(client, size, shared) == COLL_OK;
}

bool call_loop_run(const void *send, void *recv, size_t count, long n_calls) {
    coll_status status = COLL_OK;

    for (long i = 0; i < n_calls && status == COLL_OK; i++) {
        coll_request *request = NULL;
        status = coll_all_reduce(group, send, recv, count, COLL_FLOAT32, COLL_SUM, NULL, &request);
        if (status == COLL_OK)
            status = coll_request_wait(request, COLL_FOREVER);
        coll_request_free(request);
    }
    return status == COLL_OK;
}
