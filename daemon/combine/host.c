#include "daemon/combine/host.h"

#include <assert.h>
#include <string.h>

#include "daemon/combine/vector.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports() knows F16C. The instruction is slow in a virtual
 * machine, so it runs once. */
static bool has_f16c;

__attribute__((constructor)) static void detect_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

const struct instruction_set *instruction_set_at(unsigned rank) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && rank-- == 0)
        return &instructions_avx512;
    if (__builtin_cpu_supports("avx2") && has_f16c && rank-- == 0)
        return &instructions_avx2;
#endif
    return rank == 0 ? &instructions_baseline : NULL;
}

void host_combine(const struct instruction_set *instructions, const struct combine *combine,
                  uint64_t begin, uint64_t end, bool streaming) {
    assert(combine->op < OP_AVG && combine->n_sources > 0);
    if (begin == end || combine->n_targets == 0)
        return;
    if (!combine_is_copy(combine)) {
        instructions->kernels[combine->dtype][combine->op](combine, begin, end, streaming);
    } else if (combine->n_targets > 1 || streaming) {
        /* The sum of one byte is that byte. */
        instructions->kernels[DTYPE_UINT8][OP_SUM](combine, begin, end, streaming);
    } else if (combine->targets[0] != combine->sources[0]) {
        memcpy((char *)combine->targets[0] + begin, (char *)combine->sources[0] + begin,
               end - begin);
    }
}

union scale scale_from_element(enum dtype dtype, const void *element) {
    vector bits = {0}, parts[MAX_PARTS];
    memcpy(&bits, element, dtype_size(dtype));
    widen(dtype, bits, parts);

    union scale scale = {0};
    switch (dtype) {
#define X(NAME, name, bytes, is_float)                                           \
    case DTYPE_##NAME: {                                                         \
        accumulator_##name value = ((VECTOR_OF(accumulator_##name))parts[0])[0]; \
        if (is_float)                                                            \
            memcpy(&scale, &value, sizeof value);                                \
        else                                                                     \
            scale.integer = (uint64_t)value;                                     \
        break;                                                                   \
    }
        DTYPE_LIST(X)
#undef X
    default:
        assert(!"a data type");
    }
    return scale;
}
