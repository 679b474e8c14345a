/* The calling thread's open group. */
#pragma once

#include "base/task.h"

bool group_is_open(void);

/* Records a copy of `task`, and of the `work_bytes` at its work, for the end of the group. */
shmccl_status group_record(const shmccl_comm *comm, const struct task *task, size_t work_bytes);

/*
 * For a batch of several calls. Returns the work of the recorded task with the same executor as
 * `task`. If there is none it records `task`, ahead of all others, or returns NULL with an error. `conclude`
 * is called on that work after all the group's tasks, whether they ran or not.
 */
void *group_find_or_record(const shmccl_comm *comm, const struct task *task, size_t work_bytes,
                           shmccl_status (*conclude)(void *work));

/*
 * Returns `status`. If it is a failure and a group is open, that group will run nothing and report it: its
 * other calls might wait for ever for the one that was refused.
 */
shmccl_status group_note(shmccl_status status);

/* For calls that use a collective's result themselves, and so cannot be deferred: an error in an open group.
 */
shmccl_status group_refuse(const char *name);

/* The communicator is being destroyed. If the open group has calls on it, the group fails. */
void group_forget(const shmccl_comm *comm);
