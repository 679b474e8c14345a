#include "host/reduce/reduce.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <math.h>
#include <pthread.h>

/* Two such sources are as much as a chunk of a middle-sized call, and more than the nearest cache holds. */
#define TRIAL_BYTES (32 * KIB)
#define TRIAL_ROUNDS 8

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

/* Not every compiler's __builtin_cpu_supports knows F16C. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static const struct reduce_table *faster_wide;

static void time_wide(void)
{
    faster_wide = reduce_table_faster(&reduce_table_avx512, &reduce_table_avx2, clock_now);
}

static const struct reduce_table *find_wide(enum simd simd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool has_avx2 = __builtin_cpu_supports("avx2") && has_f16c();
    bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (simd == SIMD_AUTO && has_avx512) {
        pthread_once(&once, time_wide);
        return faster_wide;
    }
    if (simd == SIMD_AVX512 && has_avx512)
        return &reduce_table_avx512;
    return (simd == SIMD_AUTO || simd == SIMD_AVX2) && has_avx2 ? &reduce_table_avx2 : NULL;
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

const struct reduce_table *reduce_table_faster(const struct reduce_table *first,
                                               const struct reduce_table *second, double (*now)(void))
{
    static _Alignas(CPU_LINE_BYTES) char zeros[2][TRIAL_BYTES];
    const void *const sources[] = {zeros[0], zeros[1]};
    const struct reduce_table *tables[] = {first, second};
    static const shmccl_dtype dtypes[] = {SHMCCL_FLOAT32, SHMCCL_BFLOAT16};
    double quickest[] = {INFINITY, INFINITY};
    for (int turn = 0; turn < 2 * TRIAL_ROUNDS; turn++) {
        double start = now();
        for (size_t index = 0; index < LENGTH_OF(dtypes); index++)
            reduce_run(tables[turn % 2], dtypes[index], SHMCCL_SUM,
                       &(struct reduction){sources, 2, zeros[0], zeros[1],
                                           TRIAL_BYTES / dtype_size(dtypes[index]), 1, NULL});
        double seconds = now() - start;
        quickest[turn % 2] = seconds < quickest[turn % 2] ? seconds : quickest[turn % 2];
    }
    return tables[quickest[1] < quickest[0]];
}
