/* The reductions for AVX2 with F16C. The build enables those instructions for this file alone. */
#include "host/reduce/reduce.h"

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_BYTES 32
#define STORE_BYPASSING(to, value) _mm256_stream_si256(to, (__m256i)(value))
#define JOIN_HALVES(low, high) _mm256_blend_epi16((__m256i)(low), (__m256i)(high), 0xaa)
#define SUBTRACT_TO_ZERO(a, b) _mm256_subs_epu16((__m256i)(a), (__m256i)(b))
#define FLOAT16_WIDEN(stored, half) _mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)(stored), half))
#define NARROW(values) _mm256_cvtps_ph((__m256)(values), _MM_FROUND_TO_NEAREST_INT)
#define FLOAT16_NARROW(first, second) \
    _mm256_inserti128_si256(_mm256_castsi128_si256(NARROW(first)), NARROW(second), 1)
#include "host/reduce/template.h"

const struct reduce_table reduce_table_avx2 = {SIMD_AVX2, REDUCE_FUNCTIONS};
#endif
