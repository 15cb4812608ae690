/* Cases with three nodes, and what they ask of them. */
#pragma once

#include "tests/service/member.h"

enum {
    N_NODES = 3
};

/* The first starts joined. The second starts with no daemon, and adds its own. */
#define CLUSTER_CASE(name) cmocka_unit_test_setup_teardown(name, setup_joined, fixture_teardown)
#define EMPTY_CASE(name) cmocka_unit_test_setup_teardown(name, setup_empty, fixture_teardown)
int setup_joined(void **state);
int setup_empty(void **state);

/* Starts joined by three lanes. The second node has a fourth link, which has no part. */
#define LANES_CASE(name) cmocka_unit_test_setup_teardown(name, setup_lanes, fixture_teardown)
int setup_lanes(void **state);

#define run_cluster_cases(name, cases) \
    (cluster_is_possible() ? cmocka_run_group_tests_name(name, cases, NULL, NULL) : EXIT_SKIPPED)

/* Starts daemons until there are this many. They are not joined yet. */
void add_nodes(int n_nodes, const char *config);
void form(void);
void part(void);

/* The whole reply, on a connection that lasts no longer. */
#define ask(node, method, ...) ask_with((node), (method), parse(__VA_ARGS__))
json_t *ask_with(int node, const char *method, json_t *params);
json_t *info_on(int node, const char *group);
int home_of(int node, const char *group);

/* Rank r of a new group of three joins on node r. */
void join_across(struct member *members[N_NODES], const char *group);

/* Each member recovers whenever its sum fails, as an application does, until all complete one. */
void assert_converge(struct member **members, int size);

/* An all-reduce of int64 words that fill both buffers. */
struct request post_large_sum(struct member *member, const struct buffer *send,
                              const struct buffer *recv);
