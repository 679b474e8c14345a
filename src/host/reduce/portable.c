/* The reductions in the vectors that every 64-bit CPU has, such as SSE2 and NEON. */
#include "host/reduce/variants.h"

#define VECTOR_BYTES 16
#include "host/reduce/template.h"

const struct reducers reducers_portable = {SIMD_PORTABLE, REDUCE_FUNCTIONS};
