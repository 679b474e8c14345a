/* The reductions in the vectors that every 64-bit CPU has, such as SSE2 and NEON. */
#include "host/reduce/reduce.h"

#define VECTOR_BYTES 16
#include "host/reduce/template.h"

const struct reduce_table reduce_table_portable = {SIMD_PORTABLE, REDUCE_FUNCTIONS};
