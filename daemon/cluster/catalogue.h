/* Values across nodes. A value is stored on its publisher's node, which tells the other nodes that
 * have a rank or a value in the group what it is; a fetch there pulls a copy. */
#pragma once

#include "daemon/groups/value.h"

bool catalogue_is_shared(const struct group *group);

/* Publishes in a group that is shared. Returns the version, or 0; and then calls back, later, when
 * the other nodes know. */
uint64_t catalogue_publish(const struct member *member, const char *name,
                           const struct value_content *content, void (*done)(void *), void *context,
                           struct error *error);

/* These two call back, perhaps at once, when the other nodes know of the drop, or this node of all
 * their values. */
void catalogue_withdraw(struct group *group, const struct value *value, void (*done)(void *),
                        void *context);
void catalogue_complete(struct group *group, void (*done)(void *), void *context);

/* A node that has neither a member nor a value left asks not to be told any more. */
void catalogue_retire_if_idle(struct group *group);

/* One array of a value. */
struct stored_array {
    struct port port; /* holds a reference to its buffer */
    uint64_t size;
};

/* Its rows, if it is sparse, and its data. Returns how many that are. */
uint32_t value_list_arrays(const struct value *value, struct stored_array arrays[2]);

/* What a node is asked for a value by. */
json_t *value_identify(const struct value *value);

/* The job that copies a node's arrays back to back into `copy`, after telling that node to start
 * its side. It fails with `not_found` if one of the values has been replaced or dropped meanwhile.
 * `starts` has n + 1 entries, and must outlive it. Takes over the identities. NULL without memory.
 */
struct job *catalogue_pull(const struct group *group, json_t *identities,
                           const struct stored_array *arrays, uint32_t n, const uint64_t *starts,
                           struct buffer *copy);
