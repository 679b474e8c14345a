/* A floating-point mode that rounds toward zero, flushes tiny numbers, and traps on all but inexact results.
 */
#pragma once

#include "support/check.h"

#include <fenv.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

static inline void odd_float_mode_enter(void)
{
    feclearexcept(FE_ALL_EXCEPT);
    fesetround(FE_TOWARDZERO);
    feenableexcept(FE_ALL_EXCEPT & ~FE_INEXACT); /* many ARM cores have no traps */
#ifdef __x86_64__
    const unsigned denormals_are_zero = 0x40;
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | denormals_are_zero);
#endif
}

static inline void odd_float_mode_leave(void)
{
    CHECK(fegetround() == FE_TOWARDZERO, "the library has changed the rounding mode");
    fesetenv(FE_DFL_ENV);
}
