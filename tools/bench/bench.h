#pragma once

#include "tools/common/loop/session.h"

/* `shmccl bench` for any library. Returns the exit status. */
int bench_main(const struct library *library, int argc, char **argv);
