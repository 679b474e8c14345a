/* The builds of reduce_template.h. Only reduce_table_find() knows which of them this CPU can run. */
#pragma once

#include "host/reduce/reduce.h"

extern const struct reduce_table reduce_table_portable;
#ifdef __x86_64__
extern const struct reduce_table reduce_table_avx2;
extern const struct reduce_table reduce_table_avx512;
#endif
