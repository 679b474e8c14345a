#include "bootstrap/rendezvous.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LATCH_BYTE,
    PRESENCE_BYTE
};

#define RETRY_SECONDS 100e-6
#define LEAVE_SECONDS 1.0

/* Locks of the open file, not of the process, so that they also part ranks that are threads. */
static int lock_byte(int file, int byte, short type)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(file, F_OFD_SETLK, &lock);
}

static bool has_company(int file)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = PRESENCE_BYTE, .l_len = 1};
    return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* The latch orders ranks that are threads too, but a race detector sees that only in this word. */
static atomic_uint latch_handovers;

/* Polls, because the holder may be stopped. Fails with errno EAGAIN at the deadline. */
static bool take_latch(int file, double deadline)
{
    while (lock_byte(file, LATCH_BYTE, F_WRLCK) != 0) {
        if (errno != EAGAIN || clock_now() >= deadline)
            return false;
        clock_sleep(RETRY_SECONDS);
    }
    atomic_fetch_add(&latch_handovers, 1);
    return true;
}

static bool is_private(const struct stat *facts)
{
    return S_ISREG(facts->st_mode) && facts->st_uid == geteuid() && !(facts->st_mode & (S_IRWXG | S_IRWXO));
}

static bool is_linked(int file)
{
    struct stat facts;
    return fstat(file, &facts) == 0 && facts.st_nlink > 0 && facts.st_uid == geteuid();
}

static void unlink_if_deserted(const struct door *door, double deadline)
{
    if (is_linked(door->file) && take_latch(door->file, deadline) && !has_company(door->file))
        door_unlink(door);
    door_unlatch(door);
}

static struct text begin_name(struct door *door)
{
    struct text name = text_over(door->name, sizeof door->name);
    text_add(&name, "/shmccl.%u.", (unsigned)geteuid());
    return name;
}

static void sweep_leftovers(void)
{
    struct door door;
    size_t prefix = begin_name(&door).length - 1;
    DIR *folder = opendir("/dev/shm");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, door.name + 1, prefix) != 0)
            continue;
        struct text name = begin_name(&door);
        text_add(&name, "%s", entry->d_name + prefix);
        door.file = shm_open(door.name, O_RDWR | O_NONBLOCK, 0);
        if (door.file < 0)
            continue;
        unlink_if_deserted(&door, 0);
        close(door.file);
    }
    if (folder)
        closedir(folder);
}

/* Any job name makes a file name: its first characters for people to read, and a digest of all of it. */
static void name_door(const char *job, struct door *door)
{
    struct text name = begin_name(door);
    for (size_t index = 0; job[index] && index < 48; index++)
        text_add(&name, "%c", job[index] > ' ' && job[index] <= '~' && job[index] != '/' ? job[index] : '_');
    text_add(&name, ".%016" PRIx64, hash_text(0, job));
}

/* Sets `is_usable` unless the name has been removed meanwhile, or led to a leftover, which it removes. */
static shmccl_status latch_open_file(struct door *door, double deadline, bool *is_usable)
{
    struct stat facts;
    if (fstat(door->file, &facts) != 0)
        return error_system("cannot examine /dev/shm%s", door->name);
    if (!is_private(&facts))
        return error_set(SHMCCL_ERR_SYSTEM,
                         "/dev/shm%s belongs to another user or is open to others; remove it, or use another "
                         "job name",
                         door->name);
    if (!take_latch(door->file, deadline)) {
        if (errno != EAGAIN)
            return error_system("cannot lock /dev/shm%s", door->name);
        return error_set(SHMCCL_ERR_TIMEOUT, "timed out: a stopped process holds the lock of /dev/shm%s",
                         door->name);
    }
    if (fstat(door->file, &facts) != 0)
        return error_system("cannot examine /dev/shm%s", door->name);
    door->bytes = (size_t)facts.st_size;
    *is_usable = facts.st_nlink > 0 && (door->bytes == 0 || has_company(door->file));
    if (!*is_usable && facts.st_nlink > 0 && shm_unlink(door->name) != 0 && errno != ENOENT)
        return error_system("cannot remove the leftover /dev/shm%s", door->name);
    return SHMCCL_OK;
}

shmccl_status door_latch(const char *job, double timeout, struct door *door)
{
    double deadline = clock_now() + timeout;
    sweep_leftovers();
    name_door(job, door);
    for (;;) {
        door->file = shm_open(door->name, O_RDWR | O_CREAT | O_NONBLOCK, S_IRUSR | S_IWUSR);
        if (door->file < 0)
            return error_system("cannot open /dev/shm%s", door->name);
        bool is_usable = false;
        shmccl_status status = latch_open_file(door, deadline, &is_usable);
        if (status == SHMCCL_OK && is_usable)
            return SHMCCL_OK;
        if (status != SHMCCL_OK)
            unlink_if_deserted(door, 0);
        door_unlatch(door);
        close(door->file);
        door->file = -1;
        TRY(status);
    }
}

shmccl_status door_enter(const struct door *door)
{
    if (lock_byte(door->file, PRESENCE_BYTE, F_RDLCK) != 0)
        return error_system("cannot lock /dev/shm%s", door->name);
    return SHMCCL_OK;
}

void door_unlink(const struct door *door)
{
    if (is_linked(door->file))
        shm_unlink(door->name);
}

void door_unlatch(const struct door *door)
{
    atomic_fetch_add(&latch_handovers, 1);
    lock_byte(door->file, LATCH_BYTE, F_UNLCK);
}

void door_leave(const struct door *door)
{
    lock_byte(door->file, PRESENCE_BYTE, F_UNLCK);
    unlink_if_deserted(door, clock_now() + LEAVE_SECONDS);
}
