#include "nccl/grouping.h"

#include <stdio.h>
#include <stdlib.h>

struct member {
    ncclComm_t comm;
    struct member *next;
    struct table_entry by_comm;
};

static _Thread_local struct grouping {
    int depth;
    struct member *members;
    struct table by_comm;
    ncclResult_t refusal;
    char cause[CAUSE_BYTES];
} grouping;

bool grouping_is_open(void)
{
    return grouping.depth > 0;
}

ncclResult_t grouping_include(const char *name, ncclComm_t comm)
{
    if (!grouping_is_open() || TABLE_FIND(&grouping.by_comm, (uintptr_t)comm, struct member, by_comm))
        return ncclSuccess;
    struct member *member = malloc(sizeof *member);
    if (!member)
        return result_fail(name, ncclSystemError, "out of memory");
    handle_retain(comm);
    *member = (struct member){comm, .next = grouping.members};
    table_add(&grouping.by_comm, &member->by_comm, (uintptr_t)comm);
    grouping.members = member;
    return ncclSuccess;
}

ncclResult_t grouping_note(ncclResult_t result)
{
    if (result == ncclSuccess || result == ncclInProgress || !grouping_is_open() ||
        grouping.refusal != ncclSuccess)
        return result;
    grouping.refusal = result;
    snprintf(grouping.cause, sizeof grouping.cause, "%s", ncclGetLastError(NULL));
    /* Make shmccl refuse a call too, so that its group runs nothing. */
    imported.shmccl_barrier(NULL);
    return result;
}

ncclResult_t ncclGroupStart(void)
{
    NCCL_TRY(result_of_loading(__func__));
    return grouping.depth++ > 0 ? ncclSuccess : result_from_shmccl(__func__, imported.shmccl_group_start());
}

/* Returns the first failure, or else whether a set-up is still in progress. */
static ncclResult_t release_members(const char *name, ncclResult_t result)
{
    table_clear(&grouping.by_comm);
    while (grouping.members) {
        struct member *member = grouping.members;
        grouping.members = member->next;
        /* After a refusal, the rank that the others wait for may be the one that was refused. */
        if (result == ncclSuccess || result == ncclInProgress) {
            ncclResult_t outcome = handle_outcome(name, member->comm, member->comm->is_blocking);
            result = outcome == ncclSuccess ? result : outcome;
        }
        handle_release(member->comm);
        free(member);
    }
    return result;
}

ncclResult_t ncclGroupEnd(void)
{
    if (!grouping_is_open())
        return result_fail(__func__, ncclInvalidUsage, "this thread has no open group");
    if (--grouping.depth > 0)
        return ncclSuccess;
    shmccl_status status = imported.shmccl_group_end();
    ncclResult_t refusal = grouping.refusal;
    grouping.refusal = ncclSuccess;
    if (refusal != ncclSuccess)
        result_fail(__func__, refusal, "none of the group's calls ran, because of this: %s", grouping.cause);
    return release_members(__func__, refusal != ncclSuccess ? refusal : result_from_shmccl(__func__, status));
}
