/* The builds of reduce_template.h. Only reducers_find() knows which of them this CPU can run. */
#ifndef SHMCCL_HOST_REDUCE_VARIANTS_H
#define SHMCCL_HOST_REDUCE_VARIANTS_H

#include "host/reduce/reduce.h"

extern const struct reducers reducers_portable;
#ifdef __x86_64__
extern const struct reducers reducers_avx2;
extern const struct reducers reducers_avx512;
#endif

#endif
