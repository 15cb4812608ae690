/* colld-gpu's one CUDA context and stream, and the methods that it answers. */
#pragma once

#include "daemon/gpu/mailbox.h"
#include "daemon/plan/plan.h"
#include "ipc/channel.h"
#include "ipc/cuda_driver.h"
#include "ipc/spin.h"
#include "protocol/params.h"

extern struct device {
    CUdevice id;
    CUstream stream;
    char *scratch;
    struct mailbox *mailbox;
} device;

/* A CUDA fault poisons the process, so it ends here and colld starts a new one. */
_Noreturn void device_fail(const struct error *error);
void device_require(CUresult result, const char *doing);

/* For loops that wait: sees to aborts and to colld's end, and lets other threads run. */
void device_pause(void);

bool device_is_idle(void);
json_t *device_facts(void);

/* Unlike a CUDA call that waits, this can still abort an exchange whose peer is gone. */
void device_wait_until_idle(void);

/* Returns the result, or NULL with an error. */
typedef json_t *device_method(const json_t *params, const struct fd_list *fds, struct error *error);

device_method memory_import, memory_close, memory_allocate, memory_free, memory_merge;
device_method exchange_unique_id, exchange_create;

void memory_prepare_pool(void);
void memory_trim_pool(void);

/* Queues the exchanges as one NCCL group, unless their communicator has been aborted. */
void exchange_launch(uint32_t index, const struct exchange *exchanges, uint32_t n);
void exchange_abort_doomed(bool all);
void exchange_check_health(void);
