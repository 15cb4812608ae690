#include "daemon/run/chore.h"

#include <utlist.h>

#include "protocol/util.h"

struct chore {
    struct chore *prev, *next;
    struct pool_work *work;
    void (*done)(void *);
    void *context;
};

struct pool *host_pool;

static struct chore *chores;

bool chore_start(void (*work)(void *), void (*done)(void *), void *context) {
    struct chore *chore = malloc(sizeof(*chore));
    if (!chore)
        return false;
    *chore = (struct chore){
        .work = pool_call(host_pool, work, context), .done = done, .context = context};
    DL_APPEND(chores, chore);
    return true;
}

bool chores_poll(void) {
    struct chore *chore, *next;
    bool progress = false;

    DL_FOREACH_SAFE(chores, chore, next) {
        if (chore->work && !pool_test(host_pool, chore->work))
            continue;
        DL_DELETE(chores, chore);
        chore->done(chore->context);
        free(chore);
        progress = true;
    }
    return progress;
}

bool chores_are_running(void) {
    return chores;
}
