/* The reductions in the vectors that every 64-bit CPU has, such as SSE2 and NEON. */
#include "host/reduce_variants.h"

#define VECTOR_BYTES 16
#include "host/reduce_template.h"

const struct reducers reducers_portable = {SIMD_PORTABLE, REDUCE_FUNCTIONS};
