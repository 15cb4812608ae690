#include "libclient/nccl/operator.h"

#include <math.h>
#include <string.h>

/* Those that a communicator's user has made, from ncclNumOps on. A free one has no scalar. */
struct operators {
    unsigned n;
    struct reduction at[];
};

ncclResult_t dtype_translate(ncclDataType_t type, coll_dtype *dtype) {
    static const coll_dtype dtypes[] = {
        [ncclInt8] = COLL_INT8,
        [ncclUint8] = COLL_UINT8,
        [ncclInt32] = COLL_INT32,
        [ncclUint32] = COLL_UINT32,
        [ncclInt64] = COLL_INT64,
        [ncclUint64] = COLL_UINT64,
        [ncclFloat16] = COLL_FLOAT16,
        [ncclFloat32] = COLL_FLOAT32,
        [ncclFloat64] = COLL_FLOAT64,
        [ncclBfloat16] = COLL_BFLOAT16,
        [ncclFloat8e4m3] = COLL_FLOAT8_E4M3,
        [ncclFloat8e5m2] = COLL_FLOAT8_E5M2,
    };
    bool is_known = (unsigned)type < ARRAY_LENGTH(dtypes);
    *dtype = dtypes[is_known ? type : 0];
    return is_known ? ncclSuccess : fail(ncclInvalidArgument, "%d is no datatype", (int)type);
}

static struct reduction *find_own(ncclComm_t comm, ncclRedOp_t op) {
    unsigned index = (unsigned)op - ncclNumOps;
    struct operators *operators = comm->operators;
    if (operators && index < operators->n && operators->at[index].scalar)
        return &operators->at[index];
    fail(ncclInvalidArgument, "%d is no operator that was made for this communicator", (int)op);
    return NULL;
}

ncclResult_t operator_find(ncclComm_t comm, ncclRedOp_t op, coll_dtype dtype,
                           struct reduction *reduction) {
    static const coll_op built_in[] = {[ncclSum] = COLL_SUM,
                                       [ncclProd] = COLL_PROD,
                                       [ncclMax] = COLL_MAX,
                                       [ncclMin] = COLL_MIN,
                                       [ncclAvg] = COLL_AVG};
    if ((unsigned)op < ARRAY_LENGTH(built_in)) {
        *reduction = (struct reduction){.op = built_in[op]};
        return ncclSuccess;
    }
    const struct reduction *own = find_own(comm, op);
    if (!own)
        return ncclInvalidArgument;
    *reduction = *own;
    return own->dtype == dtype ? ncclSuccess
                               : fail(ncclInvalidArgument, "the operator is for %s, not for %s",
                                      coll_dtype_name(own->dtype), coll_dtype_name(dtype));
}

/* NAN for everything from the bits `first_special` on. */
static double decode_float(uint64_t bits, int n_exponent, int n_mantissa, uint64_t first_special) {
    uint64_t sign = UINT64_C(1) << (n_exponent + n_mantissa), one = UINT64_C(1) << n_mantissa;
    int exponent = (int)(bits % sign / one), bias = (1 << (n_exponent - 1)) - 1;
    if (bits % sign >= first_special)
        return NAN;
    double magnitude =
        ldexp((double)(bits % one + (exponent ? one : 0)), MAX(exponent, 1) - bias - n_mantissa);
    return bits & sign ? -magnitude : magnitude;
}

/* NAN if colld takes no such number. Integers wrap, so the signed reading serves for all. */
static double decode(coll_dtype dtype, uint64_t bits) {
    switch (dtype) {
    case COLL_FLOAT8_E4M3:
        return decode_float(bits, 4, 3, 0x7f);
    case COLL_FLOAT8_E5M2:
        return decode_float(bits, 5, 2, 0x7c);
    case COLL_FLOAT16:
        return decode_float(bits, 5, 10, 0x7c00);
    case COLL_BFLOAT16:
        return decode_float(bits, 8, 7, 0x7f80);
    case COLL_FLOAT32:
        return decode_float(bits, 8, 23, 0x7f800000);
    case COLL_FLOAT64:
        return decode_float(bits, 11, 52, UINT64_C(0x7ff) << 52);
    default:
        return fabs((double)(int64_t)bits) < 0x1p53 ? (double)(int64_t)bits : NAN;
    }
}

coll_status reduction_to_op(const struct reduction *reduction, coll_client *client, coll_op *op) {
    *op = reduction->op;
    if (reduction->scalar == SCALAR_NONE)
        return COLL_OK;
    if (reduction->scalar == SCALAR_ON_DEVICE)
        return coll_op_scaled_sum_at(client, reduction->address, op);
    /* With a scale in plain host memory the call blocks, so the reduction lasts long enough. */
    double number = decode(reduction->dtype, reduction->bits);
    return isnan(number) ? coll_op_scaled_sum_at(client, &reduction->bits, op)
                         : coll_op_scaled_sum(client, number, op);
}

static ncclResult_t add(ncclComm_t comm, struct reduction reduction, ncclRedOp_t *op) {
    struct operators *operators = comm->operators;
    unsigned n = operators ? operators->n : 0, index = 0;

    while (index < n && operators->at[index].scalar)
        index++;
    if (index == n) {
        if (!(operators = realloc(operators, sizeof(*operators) + (n + 1) * sizeof(reduction))))
            return fail(ncclSystemError, "out of memory");
        operators->n = n + 1;
        comm->operators = operators;
    }
    operators->at[index] = reduction;
    *op = (ncclRedOp_t)(ncclNumOps + index);
    return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar,
         ncclDataType_t datatype, ncclScalarResidence_t residence, ncclComm_t comm) {
    struct reduction reduction = {SCALAR_ON_DEVICE, COLL_SUM, .address = scalar};

    TRY(comm_check(comm));
    TRY(require(op, "op"));
    TRY(require(scalar, "scalar"));
    TRY(dtype_translate(datatype, &reduction.dtype));
    if (residence == ncclScalarHostImmediate) {
        reduction.scalar = SCALAR_HERE;
        memcpy(&reduction.bits, scalar, coll_dtype_size(reduction.dtype));
    }
    return add(comm, reduction, op);
}

NCCL_API(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) {
    TRY(comm_check(comm));
    struct reduction *own = find_own(comm, op);
    if (!own)
        return ncclInvalidArgument;
    own->scalar = SCALAR_NONE;
    return ncclSuccess;
}
