/* Like collectives that follow each other in one cell of a ring travel as riders of a single
 * request, which saves them most of an operation's cost. They still take effect one by one: the
 * request is split wherever a rider has to wait for memory, or other ranks have bundled otherwise.
 */
#pragma once

#include "daemon/groups/request.h"

struct located_array {
    struct buffer *buffer; /* NULL if the array is empty */
    uint64_t offset;
    uint64_t start; /* of its extent */
};

struct rider {
    struct description *description;
    struct located_array arrays[2]; /* send and recv, by role_is_output() */
};

/* The operation at that index among the request's own and its riders'. */
static inline const struct description *convoy_description(const struct request *request,
                                                           uint32_t index) {
    return index ? request->riders[index - 1].description : request->description;
}

/* Whether an operation can ride on a pending request that comes right before it. */
bool convoy_suits(const struct request *request, const struct description *description);

/* Takes references. False if its memory is of another kind, or there is no room for it. */
bool convoy_add(struct request *request, const struct rider *rider);

/* For a request that is being freed. */
void convoy_release(struct request *request);

/* The next two return false if they have broken the epoch for lack of memory. */

/* Adds a request that is being admitted to its member's footprint. From the first rider that
 * collides with something, the rest stay pending. */
bool convoy_occupy(struct request *request);

/* Splits the ranks' first waiting requests until they have riders of the same counts. */
bool convoys_even_out(struct request *const *requests, uint32_t n);

/* Takes an admitted request and its riders out of its member's footprint. */
void convoy_vacate(struct request *request);

/* Must come before any question to the member's footprint. */
void convoy_complete_footprint(struct member *member);
