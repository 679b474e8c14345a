/* The reductions for AVX-512 F, BW, DQ and VL, with F16C. The build enables those instructions for this file
 * alone. */
#include "host/reduce/reduce.h"

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_BYTES 64
#define STORE_BYPASSING(to, value) _mm512_stream_si512(to, (__m512i)(value))
#define FLOAT16_WIDEN(stored, half) _mm512_cvtph_ps(_mm512_extracti64x4_epi64((__m512i)(stored), half))
#define NARROW(values) _mm512_maskz_cvtps_ph(0xffff, (__m512)(values), _MM_FROUND_TO_NEAREST_INT)
#define FLOAT16_NARROW(first, second) \
    _mm512_inserti64x4(_mm512_castsi256_si512(NARROW(first)), NARROW(second), 1)
#include "host/reduce/template.h"

const struct reduce_table reduce_table_avx512 = {SIMD_AVX512, REDUCE_FUNCTIONS};
#endif
