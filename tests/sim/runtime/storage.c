#include "runtime/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    GRANULE_SIZE = 64 << 10,
    ALIGNMENT = 64 << 10, /* a whole number of pages on any machine */
    MAX_IMPORTS = 128,
    MAX_SCAN = 256, /* granules that storage_touch_around scans in each direction */
};

struct storage_header {
    pthread_mutex_t lock;
    bool is_importable; /* false once freed, since the punched hole reads as zeros */
    pid_t importers[MAX_IMPORTS];
    atomic_bool is_filled[];
};

static storage_address next; /* of the next allocation; its owner is 0 until there is a file */

static uint64_t aligned(uint64_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static uint64_t granule_count(uint64_t size)
{
    return (size + GRANULE_SIZE - 1) / GRANULE_SIZE;
}

static uint64_t header_size(uint64_t size)
{
    return aligned(sizeof(storage_header) + granule_count(size) * sizeof(atomic_bool));
}

static uint64_t mapping_size(uint64_t size)
{
    return header_size(size) + aligned(size);
}

/* In a new pid namespace with the old /proc, this is not getpid(). */
static pid_t pid_in_proc(void)
{
    char text[16] = "";
    return readlink("/proc/self", text, sizeof text - 1) > 0 ? (pid_t)strtol(text, NULL, 10) : getpid();
}

/* Parses the link's text, since under gVisor each stat of its target gives a new inode. */
static uint64_t pid_namespace(void)
{
    char text[64] = "";
    return readlink("/proc/self/ns/pid", text, sizeof text - 1) > 0 ? strtoull(text + sizeof "pid:", NULL, 10)
                                                                    : 0;
}

static uint64_t inode_of(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

static void lock(storage_header *header)
{
    if (pthread_mutex_lock(&header->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&header->lock);
}

static bool map(storage *self, int descriptor, const storage_address *address)
{
    char *start = mmap(NULL, mapping_size(address->size), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                       (off_t)address->offset);
    if (start == MAP_FAILED)
        return false;
    *self = (storage){(storage_header *)start, start + header_size(address->size), *address};
    return true;
}

static bool has_file(void)
{
    if (next.owner)
        return true;
    int descriptor = memfd_create("gpusim device memory", MFD_CLOEXEC);
    if (descriptor >= 0)
        next = (storage_address){.file_inode = inode_of(descriptor),
                                 .pid_namespace = pid_namespace(),
                                 .owner = pid_in_proc(),
                                 .descriptor = descriptor};
    return descriptor >= 0;
}

cudaError_t storage_create(storage *self, uint64_t size)
{
    if (!has_file())
        return cudaErrorMemoryAllocation;
    next.size = size;
    uint64_t end = next.offset + mapping_size(size);
    if (ftruncate(next.descriptor, (off_t)end) != 0 || !map(self, next.descriptor, &next))
        return cudaErrorMemoryAllocation;
    next.offset = end;

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&self->header->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    self->header->is_importable = true;
    return cudaSuccess;
}

static bool replace_importer(storage_header *header, pid_t former, pid_t replacement)
{
    for (int i = 0; i < MAX_IMPORTS; i++) {
        if (header->importers[i] == former) {
            header->importers[i] = replacement;
            return true;
        }
    }
    return false;
}

cudaError_t storage_open(storage *self, const storage_address *address)
{
    if (address->pid_namespace != pid_namespace())
        return cudaErrorDeviceUninitialized;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", address->owner, address->descriptor);
    struct stat status;
    if (stat(path, &status) != 0 || status.st_ino != address->file_inode)
        return cudaErrorInvalidResourceHandle;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return cudaErrorInvalidResourceHandle;
    bool is_mapped = map(self, descriptor, address);
    close(descriptor);
    if (!is_mapped)
        return cudaErrorMemoryAllocation;

    lock(self->header);
    bool is_open = self->header->is_importable && replace_importer(self->header, 0, pid_in_proc());
    pthread_mutex_unlock(&self->header->lock);
    if (is_open)
        return cudaSuccess;
    munmap(self->header, mapping_size(address->size));
    return cudaErrorInvalidResourceHandle;
}

void storage_drop_import(storage *self)
{
    lock(self->header);
    replace_importer(self->header, pid_in_proc(), 0);
    pthread_mutex_unlock(&self->header->lock);
}

void storage_close(storage *self)
{
    const storage_address *address = &self->address;
    if (next.owner && address->file_inode == next.file_inode) {
        fallocate(next.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)address->offset,
                  (off_t)mapping_size(address->size));
    } else {
        storage_drop_import(self);
    }
    munmap(self->header, mapping_size(address->size));
}

/* Peers can detect a death before the process is gone, so one that is exiting or has SIGKILL pending
 * counts as dead. */
static bool is_alive(pid_t pid)
{
    enum {
        FLAGS_FIELD = 9,
        PENDING_SIGNALS_FIELD = 31,
        EXITING_FLAG = 4
    };
    char path[32], line[1024] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    char *rest = read(descriptor, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
    close(descriptor);
    for (int field = 2; rest; field++) {
        uint64_t value = strtoull(strsep(&rest, " "), NULL, 10);
        if (field == FLAGS_FIELD && value & EXITING_FLAG)
            return false;
        if (field == PENDING_SIGNALS_FIELD)
            return !(value >> (SIGKILL - 1) & 1);
    }
    return false;
}

pid_t storage_revoke(storage *self)
{
    pid_t holder = 0;
    lock(self->header);
    for (int i = 0; i < MAX_IMPORTS && !holder; i++)
        if (self->header->importers[i] && is_alive(self->header->importers[i]))
            holder = self->header->importers[i];
    self->header->is_importable = holder != 0;
    pthread_mutex_unlock(&self->header->lock);
    return holder;
}

static void fill(const storage *self, uint64_t granule)
{
    if (self->header->is_filled[granule])
        return;
    lock(self->header);
    if (!self->header->is_filled[granule]) {
        uint64_t rest = self->address.size - granule * GRANULE_SIZE;
        memset(self->bytes + granule * GRANULE_SIZE, JUNK_BYTE, rest < GRANULE_SIZE ? rest : GRANULE_SIZE);
        self->header->is_filled[granule] = true;
    }
    pthread_mutex_unlock(&self->header->lock);
}

void storage_touch(const storage *self, uint64_t offset, uint64_t size)
{
    for (uint64_t granule = offset / GRANULE_SIZE; granule < granule_count(offset + size); granule++)
        fill(self, granule);
}

void storage_touch_around(const storage *self, uint64_t offset, uint64_t *begin, uint64_t *end)
{
    const uint64_t granule = offset / GRANULE_SIZE, count = granule_count(self->address.size);
    fill(self, granule);
    uint64_t first = granule, past = granule + 1;
    while (first > 0 && granule - first < MAX_SCAN && self->header->is_filled[first - 1])
        first--;
    while (past < count && past - granule < MAX_SCAN && self->header->is_filled[past])
        past++;
    *begin = first * GRANULE_SIZE;
    *end = past == count ? self->address.size : past * GRANULE_SIZE;
}
