/* Clients of libcollclient, which last until the case ends, and their seats in the group "g". */
#pragma once

#include <collclient.h>

#include "tests/service/member.h"

#define assert_status(call, status) check_coll_status((call), (status), __FILE__, __LINE__)
#define assert_succeeds(call) assert_status(call, COLL_OK)

void check_coll_status(coll_status actual, coll_status expected, const char *file, int line);

coll_client *client_new(void);
coll_group *seat_with(coll_client *client, int rank, int size, coll_join_options options);
coll_group *seat(coll_client *client, int rank, int size);
void seat_all(coll_client *client, coll_group **groups, int size);

/* Submits one and waits. */
coll_status barrier(coll_group *group);
