#ifndef SHMCCL_TESTS_REDUCE_WIDE_H
#define SHMCCL_TESTS_REDUCE_WIDE_H

#include "host/reduce/reduce.h"

extern const struct reduce_table reducers_wide;

#endif
