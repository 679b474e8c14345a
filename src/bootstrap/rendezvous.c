#include "bootstrap/rendezvous.h"

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/hash.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LOCK_BYTE,
    PRESENCE_BYTE
};

#define RETRY_SECONDS 100e-6
#define LEAVE_SECONDS 1.0

/* OFD locks belong to the open file, not to the process, so they also exclude ranks that are threads. */
static int lock_byte(int file, int byte, short type)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(file, F_OFD_SETLK, &lock);
}

static bool has_waiting_ranks(int file)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = PRESENCE_BYTE, .l_len = 1};
    return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* The file lock orders ranks that are threads too, but a race detector sees that only in this atomic. */
static atomic_uint lock_handovers;

/* Polls, because the holder may be stopped. Fails with errno EAGAIN at the deadline. */
static bool take_lock(int file, double deadline)
{
    while (lock_byte(file, LOCK_BYTE, F_WRLCK) != 0) {
        if (errno != EAGAIN || clock_now() >= deadline)
            return false;
        clock_sleep(RETRY_SECONDS);
    }
    atomic_fetch_add(&lock_handovers, 1);
    return true;
}

static bool is_private(const struct stat *info)
{
    return S_ISREG(info->st_mode) && info->st_uid == geteuid() && !(info->st_mode & (S_IRWXG | S_IRWXO));
}

static bool is_linked(int file)
{
    struct stat info;
    return fstat(file, &info) == 0 && info.st_nlink > 0 && info.st_uid == geteuid();
}

static void unlink_if_unused(const struct rendezvous_file *rendezvous, double deadline)
{
    if (is_linked(rendezvous->file) && take_lock(rendezvous->file, deadline) &&
        !has_waiting_ranks(rendezvous->file))
        rendezvous_unlink(rendezvous);
    rendezvous_unlock(rendezvous);
}

static struct text set_file_name_prefix(struct rendezvous_file *rendezvous)
{
    struct text name = text_over(rendezvous->name, sizeof rendezvous->name);
    text_add(&name, "/shmccl.%u.", (unsigned)geteuid());
    return name;
}

/*
 * A umask may have taken the owner's rights from a new file, and its creator may not live to give them back.
 * So whoever is refused does that.
 */
static void open_file(struct rendezvous_file *rendezvous, int flags)
{
    descriptors_reserve_standard();
    rendezvous->file = shm_open(rendezvous->name, O_RDWR | O_NONBLOCK | flags, S_IRUSR | S_IWUSR);
    if (rendezvous->file < 0 && errno == EACCES) {
        struct phrase path = phrase_format("/dev/shm%s", rendezvous->name);
        struct stat info;
        if (lstat(path.text, &info) == 0 && is_private(&info))
            chmod(path.text, S_IRUSR | S_IWUSR);
        rendezvous->file = shm_open(rendezvous->name, O_RDWR | O_NONBLOCK | flags, S_IRUSR | S_IWUSR);
    }
    descriptors_release_standard();
}

static void remove_stale_files(void)
{
    struct rendezvous_file rendezvous;
    size_t prefix = set_file_name_prefix(&rendezvous).length - 1;
    DIR *folder = opendir("/dev/shm");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, rendezvous.name + 1, prefix) != 0)
            continue;
        struct text name = set_file_name_prefix(&rendezvous);
        text_add(&name, "%s", entry->d_name + prefix);
        open_file(&rendezvous, 0);
        if (rendezvous.file < 0)
            continue;
        unlink_if_unused(&rendezvous, 0);
        close(rendezvous.file);
    }
    if (folder)
        closedir(folder);
}

/* Any job name makes a file name: its first characters for people to read, and a digest of all of it. */
static void set_file_name(const char *job, struct rendezvous_file *rendezvous)
{
    struct text name = set_file_name_prefix(rendezvous);
    for (size_t index = 0; job[index] && index < 48; index++)
        text_add(&name, "%c", job[index] > ' ' && job[index] <= '~' && job[index] != '/' ? job[index] : '_');
    text_add(&name, ".%016" PRIx64, hash_text(0, job));
}

/* Sets `is_usable` unless the name has been removed meanwhile, or led to a stale file, which it removes. */
static shmccl_status lock_open_file(struct rendezvous_file *rendezvous, double deadline, bool *is_usable)
{
    struct stat info;
    if (fstat(rendezvous->file, &info) != 0)
        return error_system("cannot examine /dev/shm%s", rendezvous->name);
    if (!is_private(&info))
        return error_set(SHMCCL_ERR_SYSTEM,
                         "/dev/shm%s belongs to another user or is open to others; remove it, or use another "
                         "job name",
                         rendezvous->name);
    /* `shmccl status` opens the file anew, whatever the umask was. */
    fchmod(rendezvous->file, S_IRUSR | S_IWUSR);
    if (!take_lock(rendezvous->file, deadline)) {
        if (errno != EAGAIN)
            return error_system("cannot lock /dev/shm%s", rendezvous->name);
        return error_set(SHMCCL_ERR_TIMEOUT, "timed out: a stopped process holds the lock of /dev/shm%s",
                         rendezvous->name);
    }
    if (fstat(rendezvous->file, &info) != 0)
        return error_system("cannot examine /dev/shm%s", rendezvous->name);
    rendezvous->bytes = (size_t)info.st_size;
    *is_usable = info.st_nlink > 0 && (rendezvous->bytes == 0 || has_waiting_ranks(rendezvous->file));
    if (!*is_usable && info.st_nlink > 0 && shm_unlink(rendezvous->name) != 0 && errno != ENOENT)
        return error_system("cannot remove the leftover /dev/shm%s", rendezvous->name);
    return SHMCCL_OK;
}

shmccl_status rendezvous_lock(const char *job, double timeout, struct rendezvous_file *rendezvous)
{
    double deadline = clock_now() + timeout;
    remove_stale_files();
    set_file_name(job, rendezvous);
    for (;;) {
        open_file(rendezvous, O_CREAT);
        if (rendezvous->file < 0)
            return error_system("cannot open /dev/shm%s", rendezvous->name);
        bool is_usable = false;
        shmccl_status status = lock_open_file(rendezvous, deadline, &is_usable);
        if (status == SHMCCL_OK && is_usable)
            return SHMCCL_OK;
        if (status != SHMCCL_OK)
            unlink_if_unused(rendezvous, 0);
        rendezvous_unlock(rendezvous);
        close(rendezvous->file);
        rendezvous->file = -1;
        TRY(status);
    }
}

shmccl_status rendezvous_enter(const struct rendezvous_file *rendezvous)
{
    if (lock_byte(rendezvous->file, PRESENCE_BYTE, F_RDLCK) != 0)
        return error_system("cannot lock /dev/shm%s", rendezvous->name);
    return SHMCCL_OK;
}

void rendezvous_unlink(const struct rendezvous_file *rendezvous)
{
    if (is_linked(rendezvous->file))
        shm_unlink(rendezvous->name);
}

void rendezvous_unlock(const struct rendezvous_file *rendezvous)
{
    atomic_fetch_add(&lock_handovers, 1);
    lock_byte(rendezvous->file, LOCK_BYTE, F_UNLCK);
}

void rendezvous_leave(const struct rendezvous_file *rendezvous)
{
    lock_byte(rendezvous->file, PRESENCE_BYTE, F_UNLCK);
    unlink_if_unused(rendezvous, clock_now() + LEAVE_SECONDS);
}
