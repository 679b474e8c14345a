/* For a subgroup that the library makes for itself, and that the program so cannot configure. */
#pragma once

#include <shmccl/shmccl.h>

/* Gives `follower` the timeout of `leader`, now and whenever that is set. */
void comm_follow_timeout(shmccl_comm *follower, shmccl_comm *leader);
/* Before attach: it carries large calls, so it gets as much staging memory as its parent would. */
void comm_use_full_staging(shmccl_comm *subgroup);
/* On every rank: its sums of float32 travel as bfloat16, at any size and on any route. */
void comm_narrow_float32(shmccl_comm *subgroup);
