/* The template at the width of AVX-512, in instructions that any CPU has. */
#include "unit/host/reduce_wide.h"

#define VECTOR_BYTES 64
#include "host/reduce/template.h"

const struct reduce_table reducers_wide = {SIMD_PORTABLE, REDUCE_FUNCTIONS};
