#include "base/region.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/self.h"
#include "base/table.h"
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

#define HUGE_PAGE_BYTES (2 * MIB)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

struct mapping {
    struct table_entry by_address;
    struct table_entry by_place;
    uint64_t process; /* a forked child inherits the tables, but not the mappings */
    dev_t device;
    ino_t inode;
    struct extent extent;
    bool is_apart;
    int users;
    void *address;
};

/* Under self_lock. */
static struct table mappings_by_address;
static struct table mappings_by_place; /* those that may be shared */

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
    char page[sizeof zeros];
    for (uint64_t offset = extent.offset; offset < extent.offset + extent.bytes; offset += sizeof page) {
        ssize_t bytes = pread(file, page, sizeof page, (off_t)offset);
        if (bytes <= 0)
            return bytes == 0;
        if (memcmp(page, zeros, bytes) != 0 && pwrite(file, zeros, bytes, (off_t)offset) != bytes)
            return false;
    }
    return true;
}

bool region_clear(int file, struct extent extent)
{
    return region_discard(file, extent) ||
           (extent.bytes <= region_room_from(extent.offset) && write_zeros(file, extent));
}

static uint64_t address_key(const void *address)
{
    return self_token_now + (uintptr_t)address;
}

static uint64_t place_key(const struct mapping *mapping)
{
    return hash_word(hash_word(hash_word(mapping->process, mapping->inode), mapping->extent.offset),
                     mapping->extent.bytes);
}

static bool can_share(const struct mapping *a, const struct mapping *b)
{
    return !b->is_apart && a->process == b->process && a->device == b->device && a->inode == b->inode &&
           a->extent.offset == b->extent.offset && a->extent.bytes == b->extent.bytes;
}

/* With a `period`, the address differs from the offset by a multiple of that, as huge pages need. */
static void *map_extent(int file, struct extent extent, size_t period)
{
    const int access = PROT_READ | PROT_WRITE;
    if (period == 0)
        return mmap(NULL, extent.bytes, access, MAP_SHARED, file, (off_t)extent.offset);
    char *room = mmap(NULL, extent.bytes + period, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return room;
    size_t lead = (extent.offset - (uintptr_t)room) % period;
    void *start = mmap(room + lead, extent.bytes, access, MAP_SHARED | MAP_FIXED, file, (off_t)extent.offset);
    munmap(room, start == MAP_FAILED ? lead + extent.bytes : lead);
    munmap(room + lead + extent.bytes, period - lead);
    return start;
}

static shmccl_status find_or_map(int file, const struct mapping *wanted, void **address)
{
    struct mapping *mapping = TABLE_FIND(&mappings_by_place, place_key(wanted), struct mapping, by_place);
    if (!mapping || !can_share(mapping, wanted)) {
        struct extent extent = wanted->extent;
        mapping = malloc(sizeof *mapping);
        void *start = mapping ? map_extent(file, extent, wanted->is_apart ? HUGE_PAGE_BYTES : 0) : MAP_FAILED;
        if (start == MAP_FAILED) {
            free(mapping);
            return error_system("cannot map %s of shared memory (see ulimit -v and vm.max_map_count)",
                                phrase_bytes(extent.bytes).text);
        }
        madvise(start, extent.bytes, MADV_DONTFORK);
        *mapping = *wanted;
        mapping->address = start;
        table_add(&mappings_by_address, &mapping->by_address, address_key(start));
        if (!mapping->is_apart)
            table_add(&mappings_by_place, &mapping->by_place, place_key(mapping));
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

/* The pages exist already, so advice for later faults would do nothing. */
bool region_ask_for_huge_pages(char *start, size_t bytes)
{
    size_t lead = (0 - (uintptr_t)start) % HUGE_PAGE_BYTES;
    return bytes >= lead + HUGE_PAGE_BYTES &&
           madvise(start + lead, round_down(bytes - lead, HUGE_PAGE_BYTES), MADV_COLLAPSE) == 0;
}

void region_unmap(void *address)
{
    self_lock();
    struct mapping *mapping =
        TABLE_FIND(&mappings_by_address, address_key(address), struct mapping, by_address);
    if (mapping && --mapping->users == 0) {
        table_remove(&mappings_by_address, &mapping->by_address);
        if (!mapping->is_apart)
            table_remove(&mappings_by_place, &mapping->by_place);
        munmap(address, mapping->extent.bytes);
        free(mapping);
    }
    self_unlock();
}
