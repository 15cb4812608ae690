/* colld's side of the board (daemon/link/board.h): batches of host data for colld-link. */
#pragma once

#include "daemon/link/board.h"
#include "protocol/error.h"

/* A batch on a board, which stays mapped while any is taken. */
struct parcel {
    struct relay *relay; /* NULL for none */
    uint32_t index;
};

bool relay_open(int fd, void (*wake_link)(void), struct error *error);
void relay_close(void);

bool relay_has_room(void);
struct parcel parcel_take(void);
void parcel_return(struct parcel *parcel);
char *parcel_data(struct parcel parcel);

/* Hands the exchanges, which use the parcel's data, to the link. */
void parcel_post(struct parcel parcel, const struct rank_set *nodes, const struct steps *steps,
                 bool is_spoilt);

/* LINK_SPOILT also once the link is gone. */
enum link_state parcel_state(struct parcel parcel);

json_t *relay_to_json(void);
