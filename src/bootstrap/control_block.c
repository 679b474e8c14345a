#include "bootstrap/control_block.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/self.h"
#include "base/text.h"

#include <linux/futex.h>
#include <string.h>
#include <unistd.h>

static const char magic[8] = "shmccl\n";

size_t lobby_bytes(int size)
{
    return region_round(sizeof(struct lobby) + size * sizeof(struct seat));
}

void lobby_furnish(struct lobby *lobby, const char *job, int size)
{
    struct text name = text_over(lobby->job, sizeof lobby->job);
    text_add(&name, "%s", job);
    memcpy(lobby->plate.magic, magic, sizeof magic);
    strncpy(lobby->plate.version, shmccl_version(), sizeof lobby->plate.version - 1);
    lobby->size = size;
    lobby->seat_bytes = sizeof(struct seat);
    lobby->identity = hash_word(self_token(), (uint64_t)(clock_now() * 1e9));
    atomic_store(&lobby->file_end, lobby_bytes(size));
}

void lobby_relist_part(struct lobby *lobby, uint64_t old_offset, uint64_t new_offset)
{
    for (size_t index = 0; index < LENGTH_OF(lobby->parts); index++)
        if (atomic_compare_exchange_strong(&lobby->parts[index], &(uint64_t){old_offset}, new_offset))
            return;
}

const char *lobby_account(const struct lobby *lobby, uint32_t failure, int size)
{
    return lobby->seats[(failure >> FINDER_SHIFT) % size].account;
}

static bool has_doorplate(const struct lobby *lobby, size_t bytes)
{
    return bytes >= sizeof lobby->plate && memcmp(lobby->plate.magic, magic, sizeof magic) == 0;
}

static bool has_our_version(const struct lobby *lobby)
{
    return strncmp(lobby->plate.version, shmccl_version(), sizeof lobby->plate.version) == 0;
}

bool lobby_is_readable(const struct lobby *lobby)
{
    return has_doorplate(lobby, sizeof *lobby) && has_our_version(lobby) &&
           lobby->seat_bytes == sizeof(struct seat) && lobby->size >= 1 && lobby->size <= SHMCCL_MAX_RANKS;
}

/* While ranks are still arriving, the file is the lobby and nothing else. */
static bool is_well_formed(const struct lobby *lobby, size_t bytes)
{
    return bytes >= sizeof *lobby && lobby_is_readable(lobby) && bytes == lobby_bytes((int)lobby->size) &&
           atomic_load(&lobby->file_end) == bytes;
}

bool lobby_is_spoiled(const struct lobby *lobby, size_t bytes)
{
    if (!has_doorplate(lobby, bytes))
        return false;
    if (atomic_load(&lobby->plate.has_objection))
        return true;
    if (!is_well_formed(lobby, bytes))
        return false;
    /* A dead rank's forked child may still hold its locks, so that the file does not look deserted. */
    for (uint32_t rank = 0; rank < lobby->size; rank++)
        if (seat_presence(&lobby->seats[rank]) > PRESENCE_HERE)
            return true;
    return atomic_load(&lobby->failure) != 0;
}

static shmccl_status check_fit(const struct lobby *lobby, size_t bytes, const char *job, int rank, int size)
{
    if (!has_our_version(lobby))
        return error_set(
            SHMCCL_ERR_MISMATCH,
            "rank %d runs shmccl %s, but job \"%s\" was begun by shmccl %.23s; all ranks need the "
            "same version",
            rank, shmccl_version(), job, lobby->plate.version);
    if (!is_well_formed(lobby, bytes))
        return error_set(
            SHMCCL_ERR_MISMATCH,
            "rank %d found the segment of job \"%s\" damaged, or made by another build of shmccl", rank, job);
    if (lobby->size != (uint32_t)size)
        return error_set(SHMCCL_ERR_MISMATCH, "rank %d says that job \"%s\" has size %d, but another says %u",
                         rank, job, size, lobby->size);
    if (atomic_load(&lobby->seats[rank].presence) != PRESENCE_ABSENT)
        return error_set(
            SHMCCL_ERR_MISMATCH,
            "rank %d of job \"%s\" was claimed twice, by pid %d and by pid %d; are two jobs using "
            "one name?",
            rank, job, lobby->seats[rank].pid, (int)getpid());
    return SHMCCL_OK;
}

shmccl_status lobby_admit(struct lobby *lobby, size_t bytes, const char *job, int rank, int size)
{
    if (!has_doorplate(lobby, bytes))
        return error_set(SHMCCL_ERR_MISMATCH,
                         "the segment of job \"%s\" is in use, but its header is damaged", job);
    shmccl_status status = check_fit(lobby, bytes, job, rank, size);
    if (status != SHMCCL_OK) {
        struct text objection = text_over(lobby->plate.objection, sizeof lobby->plate.objection);
        text_add(&objection, "%s", shmccl_last_error());
        atomic_store(&lobby->plate.has_objection, 1);
    }
    return status;
}

void seat_take(struct seat *seat)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&seat->life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(&seat->life);
    atomic_store(&seat->presence, PRESENCE_HERE);
}

void seat_give_up(struct seat *seat)
{
    atomic_store(&seat->presence, PRESENCE_LEFT);
    pthread_mutex_unlock(&seat->life);
}

/*
 * This only reads the kernel's mark. To try the lock instead would trust a mutex that another process wrote,
 * and a rank killed while trying would mark it for any holder with the same thread id in another namespace.
 */
enum presence seat_presence(const struct seat *seat)
{
    uint32_t presence = atomic_load(&seat->presence);
    if (presence != PRESENCE_HERE)
        return presence < PRESENCE_DEAD ? presence : PRESENCE_DEAD;
    bool is_marked = __atomic_load_n(&seat->life.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_OWNER_DIED;
    return is_marked ? PRESENCE_DEAD : PRESENCE_HERE;
}
