/* The builds of reduce_template.h. Only reduce_table_find() knows which of them this CPU can run. */
#ifndef SHMCCL_HOST_REDUCE_VARIANTS_H
#define SHMCCL_HOST_REDUCE_VARIANTS_H

#include "host/reduce/reduce.h"

extern const struct reduce_table reduce_table_portable;
#ifdef __x86_64__
extern const struct reduce_table reduce_table_avx2;
extern const struct reduce_table reduce_table_avx512;
#endif

#endif
