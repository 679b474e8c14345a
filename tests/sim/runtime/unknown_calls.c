/* Every call of the toolkit's header that no other file defines fails loudly. The header is not included
 * here, since these weak definitions ignore their arguments. */
#include "runtime/unknown_calls.h"

#define CUDA_CALL(name)                    \
    int name(void);                        \
    __attribute__((weak)) int name(void)   \
    {                                      \
        return refuse_unknown_call(#name); \
    }
#include "cuda_calls.inc"
