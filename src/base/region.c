#include "base/region.h"

#include "base/numbers.h"
#include "base/self.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static struct mapping {
    struct mapping *next;
    uint64_t process; /* a forked child inherits this list, but not the mappings */
    dev_t device;
    ino_t inode;
    struct extent extent;
    bool is_apart;
    int users;
    void *address;
} * mappings;

size_t region_round(size_t bytes)
{
    return round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
}

uint64_t region_free_space(int file)
{
    struct statvfs space;
    /* A tmpfs without a size limit reports no blocks at all. */
    if (fstatvfs(file, &space) != 0 || space.f_blocks == 0)
        return UINT64_MAX;
    return (uint64_t)space.f_bavail * space.f_frsize;
}

uint64_t region_room_from(uint64_t offset)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0)
        return UINT64_MAX;
    return limit.rlim_cur > offset ? limit.rlim_cur - offset : 0;
}

shmccl_status region_commit(int file, struct extent extent)
{
    if (extent.bytes > region_room_from(extent.offset))
        return error_set(SHMCCL_ERR_SYSTEM,
                         "this job needs a shared file of %s; raise the limit of ulimit -f",
                         phrase_bytes(extent.offset + extent.bytes).text);

    /* A signal undoes a whole posix_fallocate, so a large one might never finish under a profiler. */
    for (uint64_t done = 0; done < extent.bytes;) {
        uint64_t bytes = smaller(MIB, extent.bytes - done);
        int failure = posix_fallocate(file, (off_t)(extent.offset + done), (off_t)bytes);
        done += failure ? 0 : bytes;
        if (!failure || failure == EINTR)
            continue;
        region_discard(file, (struct extent){extent.offset, done});
        errno = failure;
        if (failure != ENOSPC)
            return error_system("cannot allocate %s in /dev/shm", phrase_bytes(extent.bytes).text);
        return error_set(SHMCCL_ERR_SYSTEM,
                         "/dev/shm has %s free and this job needs %s; in Docker, raise --shm-size",
                         phrase_bytes(region_free_space(file)).text, phrase_bytes(extent.bytes).text);
    }
    return SHMCCL_OK;
}

bool region_discard(int file, struct extent extent)
{
    return extent.bytes == 0 || fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                          (off_t)extent.offset, (off_t)extent.bytes) == 0;
}

/* Only pages that hold something are written, since a write to any other might allocate it. */
static bool write_zeros(int file, struct extent extent)
{
    static const char zeros[4 * KIB];
    char block[16 * sizeof zeros];
    for (uint64_t done = 0; done < extent.bytes; done += sizeof block) {
        off_t start = (off_t)(extent.offset + done);
        ssize_t bytes = pread(file, block, smaller(sizeof block, extent.bytes - done), start);
        if (bytes < 0)
            return false;
        for (ssize_t page = 0; page < bytes; page += sizeof zeros)
            if (memcmp(block + page, zeros, sizeof zeros) != 0 &&
                pwrite(file, zeros, sizeof zeros, start + page) != sizeof zeros)
                return false;
    }
    return true;
}

bool region_clear(int file, struct extent extent)
{
    return region_discard(file, extent) ||
           (extent.bytes <= region_room_from(extent.offset) && write_zeros(file, extent));
}

static bool can_share(const struct mapping *a, const struct mapping *b)
{
    return !a->is_apart && !b->is_apart && a->process == b->process && a->device == b->device &&
           a->inode == b->inode && a->extent.offset == b->extent.offset && a->extent.bytes == b->extent.bytes;
}

static shmccl_status find_or_map(int file, const struct mapping *wanted, void **address)
{
    struct mapping *mapping = mappings;
    while (mapping && !can_share(mapping, wanted))
        mapping = mapping->next;
    if (!mapping) {
        struct extent extent = wanted->extent;
        mapping = malloc(sizeof *mapping);
        void *start =
            mapping ? mmap(NULL, extent.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)extent.offset)
                    : MAP_FAILED;
        if (start == MAP_FAILED) {
            free(mapping);
            return error_system("cannot map %s of shared memory", phrase_bytes(extent.bytes).text);
        }
        madvise(start, extent.bytes, MADV_DONTFORK);
        *mapping = *wanted;
        mapping->address = start;
        mapping->next = mappings;
        mappings = mapping;
    }
    mapping->users++;
    *address = mapping->address;
    return SHMCCL_OK;
}

static shmccl_status map(int file, struct extent extent, bool is_apart, void **address)
{
    struct stat info;
    if (fstat(file, &info) != 0)
        return error_system("cannot examine the shared-memory file");
    struct mapping wanted = {.process = self_token(),
                             .device = info.st_dev,
                             .inode = info.st_ino,
                             .extent = extent,
                             .is_apart = is_apart};
    self_lock();
    shmccl_status status = find_or_map(file, &wanted, address);
    self_unlock();
    return status;
}

shmccl_status region_map(int file, struct extent extent, void **address)
{
    return map(file, extent, false, address);
}

shmccl_status region_map_apart(int file, struct extent extent, void **address)
{
    return map(file, extent, true, address);
}

void region_unmap(void *address)
{
    self_lock();
    struct mapping **link = &mappings;
    while (*link && ((*link)->address != address || (*link)->process != self_token_now))
        link = &(*link)->next;
    struct mapping *mapping = *link;
    if (mapping && --mapping->users == 0) {
        *link = mapping->next;
        munmap(address, mapping->extent.bytes);
        free(mapping);
    }
    self_unlock();
}
