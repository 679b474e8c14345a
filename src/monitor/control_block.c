#include "monitor/control_block.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/self.h"

#include <inttypes.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char magic[8] = "shmccl\n";

size_t control_bytes(int size)
{
    return region_round(sizeof(struct control_block) + size * sizeof(struct rank_state));
}

void control_init(struct control_block *control, const char *job, int size)
{
    snprintf(control->job, sizeof control->job, "%s", job);
    memcpy(control->version_header.magic, magic, sizeof magic);
    strncpy(control->version_header.version, shmccl_version(), sizeof control->version_header.version - 1);
    control->size = size;
    control->rank_state_bytes = sizeof(struct rank_state);
    control->created = clock_now();
    control->identity = hash_word(self_token(), (uint64_t)(control->created * 1e9));
    atomic_store(&control->file_end, control_bytes(size));
}

struct phrase control_name(const struct control_block *control)
{
    struct phrase job = phrase_printable(control->job, sizeof control->job);
    if (control->number == 0)
        return phrase_format("job \"%s\"", job.text);
    return phrase_format("subgroup of job \"%s\" (#%" PRIu64 ")", job.text, control->number);
}

const char *control_error_text(const struct control_block *control, uint32_t failure, int size)
{
    return control->rank_states[(failure >> FAILURE_RANK_SHIFT) % size].error_text;
}

static bool has_version_header(const struct control_block *control, size_t bytes)
{
    return bytes >= sizeof control->version_header &&
           memcmp(control->version_header.magic, magic, sizeof magic) == 0;
}

static bool has_our_version(const struct control_block *control)
{
    return strncmp(control->version_header.version, shmccl_version(),
                   sizeof control->version_header.version) == 0;
}

bool control_is_readable(const struct control_block *control)
{
    return has_version_header(control, sizeof *control) && has_our_version(control) &&
           control->rank_state_bytes == sizeof(struct rank_state) && control->size >= 1 &&
           control->size <= SHMCCL_MAX_RANKS;
}

/* While ranks are still arriving, the file holds the control block and nothing else. */
static bool is_well_formed(const struct control_block *control, size_t bytes)
{
    return bytes >= sizeof *control && control_is_readable(control) &&
           bytes == control_bytes((int)control->size) && atomic_load(&control->file_end) == bytes;
}

bool control_is_stale(const struct control_block *control, size_t bytes)
{
    if (!has_version_header(control, bytes))
        return false;
    if (atomic_load(&control->version_header.has_rejection))
        return true;
    if (!is_well_formed(control, bytes))
        return false;
    /* The file's locks do not prove that it is live: a dead rank's forked child may still hold them. */
    for (uint32_t rank = 0; rank < control->size; rank++)
        if (rank_state_presence(&control->rank_states[rank]) > PRESENCE_HERE)
            return true;
    return atomic_load(&control->failure) != 0;
}

static shmccl_status check_compatible(const struct control_block *control, size_t bytes, const char *job,
                                      int rank, int size)
{
    if (!has_our_version(control))
        return error_set(
            SHMCCL_ERR_MISMATCH,
            "rank %d runs shmccl %s, but job \"%s\" was begun by shmccl %.23s; all ranks need the "
            "same version",
            rank, shmccl_version(), job, control->version_header.version);
    if (!is_well_formed(control, bytes))
        return error_set(
            SHMCCL_ERR_MISMATCH,
            "rank %d found the segment of job \"%s\" damaged, or made by another build of shmccl", rank, job);
    if (control->size != (uint32_t)size)
        return error_set(SHMCCL_ERR_MISMATCH, "rank %d says that job \"%s\" has size %d, but another says %u",
                         rank, job, size, control->size);
    if (atomic_load(&control->rank_states[rank].presence) != PRESENCE_ABSENT)
        return error_set(
            SHMCCL_ERR_MISMATCH,
            "rank %d of job \"%s\" was claimed twice, by pid %d and by pid %d; are two jobs using "
            "one name?",
            rank, job, control->rank_states[rank].pid, (int)getpid());
    return SHMCCL_OK;
}

shmccl_status control_admit(struct control_block *control, size_t bytes, const char *job, int rank, int size)
{
    if (!has_version_header(control, bytes))
        return error_set(SHMCCL_ERR_MISMATCH,
                         "the segment of job \"%s\" is in use, but its header is damaged", job);
    shmccl_status status = check_compatible(control, bytes, job, rank, size);
    if (status != SHMCCL_OK) {
        snprintf(control->version_header.rejection, sizeof control->version_header.rejection, "%s",
                 shmccl_last_error());
        atomic_store(&control->version_header.has_rejection, 1);
    }
    return status;
}

void rank_state_acquire(struct rank_state *rank_state)
{
    rank_state->pid = getpid();
    rank_state->process = self_token();
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&rank_state->liveness, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(&rank_state->liveness);
    atomic_store(&rank_state->presence, PRESENCE_HERE);
}

void rank_state_release(struct rank_state *rank_state)
{
    atomic_store(&rank_state->presence, PRESENCE_LEFT);
    pthread_mutex_unlock(&rank_state->liveness);
}

/*
 * This only reads the kernel's mark. To try the lock instead would trust a mutex that another process wrote,
 * and a rank killed while trying would mark it for any holder with the same thread id in another namespace.
 */
enum presence rank_state_presence(const struct rank_state *rank_state)
{
    uint32_t presence = atomic_load(&rank_state->presence);
    if (presence != PRESENCE_HERE)
        return presence < PRESENCE_DEAD ? presence : PRESENCE_DEAD;
    bool is_marked =
        __atomic_load_n(&rank_state->liveness.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_OWNER_DIED;
    return is_marked ? PRESENCE_DEAD : PRESENCE_HERE;
}

uint64_t control_find_ranks(const struct control_block *control, int size, enum presence presence)
{
    uint64_t ranks = 0;
    for (int rank = 0; rank < size; rank++)
        if (rank_state_presence(&control->rank_states[rank]) == presence)
            ranks |= rank_bit(rank);
    return ranks;
}
