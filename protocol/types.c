#include "protocol/types.h"

#define DTYPE_NAME(NAME, name, ...) #name,
#define OP_NAME(NAME, name) #name,

const char *const dtype_names[] = {DTYPE_LIST(DTYPE_NAME) NULL};
const char *const op_names[] = {OP_LIST(OP_NAME) NULL};
