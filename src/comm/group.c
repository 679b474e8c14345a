#include "comm/group.h"

#include "cuda/nvtx.h"

#include <stdlib.h>
#include <string.h>

struct entry {
    struct task task; /* first, so that the list of tasks is the list of entries */
    struct table_entry by_comm;
    struct table_entry by_executor; /* only of a batch */
    shmccl_status (*conclude)(void *work);
    max_align_t work[];
};

static _Thread_local struct group {
    int depth;
    struct task *first;
    struct task *last;
    struct table by_comm;
    struct table batches;
    shmccl_status refusal;
    char *refusal_text;
} group;

bool group_is_open(void)
{
    return group.depth > 0;
}

static struct entry *make_entry(const shmccl_comm *comm, const struct task *task, size_t work_bytes)
{
    struct entry *entry = malloc(sizeof *entry + work_bytes);
    if (!entry) {
        error_record_errno("cannot record a call in the group");
        return NULL;
    }
    *entry = (struct entry){.task = *task};
    table_add(&group.by_comm, &entry->by_comm, (uintptr_t)comm);
    entry->task.work = memcpy(entry->work, task->work, work_bytes);
    return entry;
}

shmccl_status group_record(const shmccl_comm *comm, const struct task *task, size_t work_bytes)
{
    struct entry *entry = make_entry(comm, task, work_bytes);
    if (!entry)
        return SHMCCL_ERR_SYSTEM;
    *(group.last ? &group.last->next : &group.first) = &entry->task;
    group.last = &entry->task;
    return SHMCCL_OK;
}

void *group_find_or_record(const shmccl_comm *comm, const struct task *task, size_t work_bytes,
                           shmccl_status (*conclude)(void *work))
{
    struct entry *entry = TABLE_FIND(&group.batches, (uintptr_t)task->executor, struct entry, by_executor);
    if (entry)
        return entry->work;
    entry = make_entry(comm, task, work_bytes);
    if (!entry)
        return NULL;
    table_add(&group.batches, &entry->by_executor, (uintptr_t)task->executor);
    entry->conclude = conclude;
    entry->task.next = group.first;
    group.first = &entry->task;
    group.last = group.last ? group.last : group.first;
    return entry->work;
}

shmccl_status group_note(shmccl_status status)
{
    if (status != SHMCCL_OK && group_is_open() && group.refusal == SHMCCL_OK) {
        group.refusal = status;
        group.refusal_text = strdup(shmccl_last_error());
    }
    return status;
}

shmccl_status group_refuse(const char *name)
{
    if (!group_is_open())
        return SHMCCL_OK;
    return error_set(SHMCCL_ERR_UNSUPPORTED, "%s cannot be part of a group; call it after shmccl_group_end",
                     name);
}

void group_forget(const shmccl_comm *comm)
{
    for (struct entry *entry; (entry = TABLE_FIND(&group.by_comm, (uintptr_t)comm, struct entry, by_comm));) {
        table_remove(&group.by_comm, &entry->by_comm);
        group_note(error_set(SHMCCL_ERR_ARGUMENT, "a comm with calls in the group was destroyed"));
        entry->task.hold_streams = NULL;
    }
}

shmccl_status shmccl_group_start(void)
{
    group.depth++;
    return SHMCCL_OK;
}

shmccl_status shmccl_group_end(void)
{
    if (!group_is_open())
        return error_set(SHMCCL_ERR_ARGUMENT, "group_end: this thread has no open group");
    if (--group.depth > 0)
        return SHMCCL_OK;
    table_clear(&group.by_comm);
    table_clear(&group.batches);
    struct group ended = group;
    group = (struct group){0};
    shmccl_status status = ended.refusal;
    nvtx_push("group");
    if (status == SHMCCL_OK)
        status = task_run_all(ended.first);
    else
        error_record("group_end: none of the group's calls ran, because of this: %s",
                     ended.refusal_text ? ended.refusal_text : shmccl_status_name(status));
    nvtx_pop();
    free(ended.refusal_text);
    bool has_failed_communicator = ended.refusal != SHMCCL_OK && ended.refusal != SHMCCL_ERR_ARGUMENT &&
                                   ended.refusal != SHMCCL_ERR_UNSUPPORTED &&
                                   ended.refusal != SHMCCL_ERR_SYSTEM;
    while (ended.first) {
        struct entry *entry = (struct entry *)ended.first;
        ended.first = entry->task.next;
        if (has_failed_communicator)
            entry->task.status = ended.refusal;
        if (entry->task.hold_streams)
            entry->task.hold_streams(&entry->task);
        shmccl_status conclusion = entry->conclude ? entry->conclude(entry->work) : SHMCCL_OK;
        status = conclusion == SHMCCL_OK ? status : conclusion;
        free(entry);
    }
    return status;
}
