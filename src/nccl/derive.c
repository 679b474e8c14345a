/*
 * Makes communicators from another one. A split goes through the parent. A shrink or grow cannot, since some
 * ranks may be dead and others are new. Its ranks meet afresh, under a name that each derives from the
 * parent's identity.
 */
#include "base/hash.h"
#include "nccl/ending.h"
#include "nccl/init.h"

#include <inttypes.h>
#include <stdio.h>

_Static_assert(NCCL_SPLIT_NOCOLOR == SHMCCL_NO_COLOR, "colors are passed on as they are"); // NOLINT

static struct setup inherit(ncclComm_t parent)
{
    return (struct setup){parent, imported.shmccl_comm_device(parent->inner),
                          .rank = imported.shmccl_comm_rank(parent->inner),
                          .size = imported.shmccl_comm_size(parent->inner)};
}

/* The kind of a shrink is the mask of the ranks that it excludes, since those do not count it. */
#define KIND_SPLIT (UINT64_C(1) << 62)
#define KIND_GROW (UINT64_C(1) << 63)

/* Each attempt has another identity, so that none meets the ranks of one that was aborted. */
static ncclResult_t identify(const char *name, uint64_t kind, bool is_attempt, struct setup *setup)
{
    uint64_t earlier;
    NCCL_TRY(handle_count_children(name, setup->parent, kind, is_attempt, &earlier));
    setup->identity =
        hash_word(hash_word(hash_word(setup->parent->identity, kind), earlier), (uint64_t)setup->color);
    if (kind == KIND_SPLIT)
        return ncclSuccess;
    /* A new rank has only the name to take the identity from. */
    snprintf(setup->job, sizeof setup->job, "nccl-%016" PRIx64, setup->identity);
    setup->identity = hash_text(0, setup->job);
    return ncclSuccess;
}

static ncclResult_t start(const char *name, uint64_t kind, struct setup *setup, const ncclConfig_t *config,
                          ncclComm_t *child)
{
    NCCL_TRY(identify(name, kind, true, setup));
    return setup_start(name, setup, config, child);
}

static ncclResult_t split(const char *name, ncclComm_t comm, int color, int key, ncclComm_t *part,
                          const ncclConfig_t *config)
{
    REFUSE_NULL(name, part);
    *part = NULL;
    /* Checked here: on the set-up's thread it would be found while ncclGroupEnd waits for other ranks. */
    if (color < 0 && color != NCCL_SPLIT_NOCOLOR)
        return result_fail(name, ncclInvalidArgument,
                           "color is %d, but must be 0 or more, or NCCL_SPLIT_NOCOLOR", color);
    NCCL_TRY(handle_acquire_ready(name, comm));
    struct setup setup = inherit(comm);
    setup.color = color;
    setup.key = key;
    ncclResult_t result = start(name, KIND_SPLIT, &setup, config, part);
    handle_release(comm);
    return result;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, ncclConfig_t *config)
{
    return grouping_note(split(__func__, comm, color, key, part, config));
}

/* ---- Shrinking ---- */

static ncclResult_t exclude(const char *name, const int *excluded, int count, struct setup *setup,
                            uint64_t *mask)
{
    *mask = 0;
    for (int index = 0; index < count; index++) {
        int rank = excluded[index];
        if (rank < 0 || rank >= setup->size || rank == setup->rank)
            return result_fail(name, ncclInvalidArgument, "rank %d of %d cannot exclude rank %d", setup->rank,
                               setup->size, rank);
        *mask |= UINT64_C(1) << rank;
    }
    setup->size -= __builtin_popcountll(*mask);
    setup->rank -= __builtin_popcountll(*mask & ((UINT64_C(1) << setup->rank) - 1));
    return ncclSuccess;
}

static ncclResult_t shrink(const char *name, ncclComm_t comm, const int *excluded, int count,
                           ncclComm_t *smaller, const ncclConfig_t *config, int flags)
{
    REFUSE_NULL(name, smaller);
    *smaller = NULL;
    REFUSE_NULL(name, excluded);
    if (count < 1)
        return result_fail(name, ncclInvalidArgument, "the number of excluded ranks is %d", count);
    NCCL_TRY(handle_acquire_ready(name, comm));
    struct setup setup = inherit(comm);
    uint64_t mask;
    ncclResult_t result = exclude(name, excluded, count, &setup, &mask);
    if (result == ncclSuccess && (flags & NCCL_SHRINK_ABORT))
        ending_revoke_if_busy(comm);
    if (result == ncclSuccess)
        result = start(name, mask, &setup, config, smaller);
    handle_release(comm);
    return result;
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int excluded_count, ncclComm_t *smaller,
                            ncclConfig_t *config, int flags)
{
    return grouping_note(shrink(__func__, comm, excluded, excluded_count, smaller, config, flags));
}

/* ---- Growing. Only the new ranks need the id. ---- */

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id)
{
    REFUSE_NULL(__func__, id);
    NCCL_TRY(handle_acquire_ready(__func__, comm));
    struct setup setup = inherit(comm);
    ncclResult_t result = identify(__func__, KIND_GROW, false, &setup);
    if (result == ncclSuccess)
        id_write_job(setup.job, id);
    handle_release(comm);
    return result;
}

static ncclResult_t grow(const char *name, ncclComm_t comm, int size, ncclComm_t *larger,
                         const ncclConfig_t *config)
{
    REFUSE_NULL(name, larger);
    *larger = NULL;
    NCCL_TRY(setup_check_size(name, size));
    NCCL_TRY(handle_acquire_ready(name, comm));
    struct setup setup = inherit(comm);
    int old_size = setup.size;
    setup.size = size;
    ncclResult_t result = size > old_size ? start(name, KIND_GROW, &setup, config, larger)
                                          : result_fail(name, ncclInvalidArgument,
                                                        "size is %d, and comm has %d ranks", size, old_size);
    handle_release(comm);
    return result;
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank, ncclComm_t *larger,
                          ncclConfig_t *config)
{
    return grouping_note(comm ? grow(__func__, comm, size, larger, config)
                              : init_rank(__func__, larger, size, id, rank, config));
}
