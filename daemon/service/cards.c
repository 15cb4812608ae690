#include "daemon/service/cards.h"

static unsigned n_users[MAX_GPUS];

void cards_add(gpu_set *used, const struct worker *worker) {
    int card = 0;
    while (strcmp(workers[card].uuid, worker->uuid) != 0)
        card++;
    n_users[card] += !(*used & GPU_BIT(card));
    *used |= GPU_BIT(card);
}

void cards_give_up(gpu_set *used) {
    FOR_EACH_GPU(card, *used)
        n_users[card]--;
    *used = 0;
}

bool cards_are_exclusive(gpu_set used) {
    FOR_EACH_GPU(card, used)
        if (n_users[card] > 1)
            return false;
    return used;
}
