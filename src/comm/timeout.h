/* A communicator that the library makes for itself, and whose timeout the program so cannot set, follows
 * another. */
#pragma once

#include <shmccl/shmccl.h>

/* Gives `follower` the timeout of `leader`, now and whenever that is set. */
void comm_follow_timeout(shmccl_comm *follower, shmccl_comm *leader);
