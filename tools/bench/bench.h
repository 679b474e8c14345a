#ifndef SHMCCL_PERF_BENCH_BENCH_H
#define SHMCCL_PERF_BENCH_BENCH_H

#include "tools/common/loop/session.h"

/* `shmccl bench` for any library. Returns the exit status. */
int bench_main(const struct library *library, int argc, char **argv);

#endif
