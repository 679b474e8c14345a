#include "host/reduce/reduce.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

/* Not every compiler's __builtin_cpu_supports knows F16C. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static const struct reduce_table *find_wide(enum simd simd)
{
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if ((simd == SIMD_AUTO || simd == SIMD_AVX512) && has_avx512)
        return &reduce_table_avx512;
    if ((simd == SIMD_AUTO || simd == SIMD_AVX2) && __builtin_cpu_supports("avx2") && has_f16c())
        return &reduce_table_avx2;
    return NULL;
}

/* The low six bits of MXCSR only record exceptions. The default masks all traps and sets nothing else. */
static bool float_mode_is_default(void)
{
    return (_mm_getcsr() & ~(unsigned)_MM_EXCEPT_MASK) == _MM_MASK_MASK;
}

static void run_in_default_mode(reduce_function *function, const struct reduction *reduction)
{
    unsigned callers = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK);
    function(reduction);
    _mm_setcsr(callers);
}

#else
#include <fenv.h>

static const struct reduce_table *find_wide(enum simd simd)
{
    (void)simd;
    return NULL;
}

static bool float_mode_is_default(void)
{
#ifdef __aarch64__
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#else
    return false;
#endif
}

static void run_in_default_mode(reduce_function *function, const struct reduction *reduction)
{
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    function(reduction);
    fesetenv(&callers);
}

#endif

const struct reduce_table *reduce_table_find(enum simd simd)
{
    const struct reduce_table *wide = find_wide(simd);
    if (wide)
        return wide;
    return simd == SIMD_AUTO || simd == SIMD_PORTABLE ? &reduce_table_portable : NULL;
}

void reduce_run(const struct reduce_table *reduce_table, shmccl_dtype dtype, shmccl_op op,
                const struct reduction *reduction)
{
    reduce_function *function = reduce_table->functions[dtype][op];
    if (__builtin_expect(float_mode_is_default(), true))
        function(reduction);
    else
        run_in_default_mode(function, reduction);
}
