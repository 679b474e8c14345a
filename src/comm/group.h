/* The calling thread's open group. */
#ifndef SHMCCL_COMM_GROUP_H
#define SHMCCL_COMM_GROUP_H

#include "base/task.h"

bool group_is_open(void);

/* Records a copy of `task`, and of the `work_bytes` at its work, for the end of the group. */
shmccl_status group_record(const shmccl_comm *comm, const struct task *task, size_t work_bytes);

/*
 * For work that gathers several calls. Returns the work of the recorded task that is like `task`, and records
 * `task` first if there is none; NULL, with an error, if it cannot. `dispose` is called on that work at the
 * end of the group, whether it ran or not.
 */
void *group_gather(const shmccl_comm *comm, const struct task *task, size_t work_bytes,
                   void (*dispose)(void *work));

/*
 * Returns `status`. If it is a failure and a group is open, that group will run nothing and report it: its
 * other calls might wait for ever for the one that was refused.
 */
shmccl_status group_note(shmccl_status status);

/* For calls that cannot be put off: an error if a group is open. */
shmccl_status group_refuse(const char *name);

/* The communicator is being destroyed. If the open group has calls on it, the group fails. */
void group_forget(const shmccl_comm *comm);

#endif
