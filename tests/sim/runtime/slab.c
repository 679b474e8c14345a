#include "runtime/slab.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PIECE_SIZE = 64 << 10,
    ALIGNMENT = 64 << 10, /* a whole number of pages on any machine */
    MAX_IMPORTS = 128,
    FARTHEST_LOOK = 256, /* in pieces, for the range around an offset */
};

struct slab_header {
    pthread_mutex_t lock;
    bool is_offered; /* a freed slab reads as zeros */
    pid_t importers[MAX_IMPORTS];
    atomic_bool is_filled[];
};

static slab_address next; /* of this process's next slab; its owner is 0 until there is a file */

static uint64_t aligned(uint64_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static uint64_t piece_count(uint64_t size)
{
    return (size + PIECE_SIZE - 1) / PIECE_SIZE;
}

static uint64_t header_size(uint64_t size)
{
    return aligned(sizeof(slab_header) + piece_count(size) * sizeof(atomic_bool));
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

/* The number in the link's text, since gVisor gives its target a new inode at each look. */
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

static void lock(slab_header *header)
{
    if (pthread_mutex_lock(&header->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&header->lock);
}

static bool map(slab *self, int descriptor, const slab_address *address)
{
    char *start = mmap(NULL, mapping_size(address->size), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                       (off_t)address->offset);
    if (start == MAP_FAILED)
        return false;
    *self = (slab){(slab_header *)start, start + header_size(address->size), *address};
    return true;
}

static bool has_file(void)
{
    if (next.owner)
        return true;
    int descriptor = memfd_create("gpusim device memory", MFD_CLOEXEC);
    if (descriptor >= 0)
        next = (slab_address){.file_inode = inode_of(descriptor),
                              .pid_namespace = pid_namespace(),
                              .owner = pid_in_proc(),
                              .descriptor = descriptor};
    return descriptor >= 0;
}

cudaError_t slab_create(slab *self, uint64_t size)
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
    self->header->is_offered = true;
    return cudaSuccess;
}

static bool replace_importer(slab_header *header, pid_t former, pid_t replacement)
{
    for (int i = 0; i < MAX_IMPORTS; i++) {
        if (header->importers[i] == former) {
            header->importers[i] = replacement;
            return true;
        }
    }
    return false;
}

cudaError_t slab_open(slab *self, const slab_address *address)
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
    bool is_open = self->header->is_offered && replace_importer(self->header, 0, pid_in_proc());
    pthread_mutex_unlock(&self->header->lock);
    if (is_open)
        return cudaSuccess;
    munmap(self->header, mapping_size(address->size));
    return cudaErrorInvalidResourceHandle;
}

void slab_abandon(slab *self)
{
    lock(self->header);
    replace_importer(self->header, pid_in_proc(), 0);
    pthread_mutex_unlock(&self->header->lock);
}

void slab_close(slab *self)
{
    const slab_address *address = &self->address;
    if (next.owner && address->file_inode == next.file_inode) {
        fallocate(next.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)address->offset,
                  (off_t)mapping_size(address->size));
    } else {
        slab_abandon(self);
    }
    munmap(self->header, mapping_size(address->size));
}

/* Others can learn of a death before the process is gone, so one that is exiting or killed counts as dead. */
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

pid_t slab_withdraw(slab *self)
{
    pid_t holder = 0;
    lock(self->header);
    for (int i = 0; i < MAX_IMPORTS && !holder; i++)
        if (self->header->importers[i] && is_alive(self->header->importers[i]))
            holder = self->header->importers[i];
    self->header->is_offered = holder != 0;
    pthread_mutex_unlock(&self->header->lock);
    return holder;
}

static void fill(const slab *self, uint64_t piece)
{
    if (self->header->is_filled[piece])
        return;
    lock(self->header);
    if (!self->header->is_filled[piece]) {
        uint64_t rest = self->address.size - piece * PIECE_SIZE;
        memset(self->bytes + piece * PIECE_SIZE, JUNK_BYTE, rest < PIECE_SIZE ? rest : PIECE_SIZE);
        self->header->is_filled[piece] = true;
    }
    pthread_mutex_unlock(&self->header->lock);
}

void slab_touch(const slab *self, uint64_t offset, uint64_t size)
{
    for (uint64_t piece = offset / PIECE_SIZE; piece < piece_count(offset + size); piece++)
        fill(self, piece);
}

void slab_touch_around(const slab *self, uint64_t offset, uint64_t *begin, uint64_t *end)
{
    const uint64_t piece = offset / PIECE_SIZE, count = piece_count(self->address.size);
    fill(self, piece);
    uint64_t first = piece, past = piece + 1;
    while (first > 0 && piece - first < FARTHEST_LOOK && self->header->is_filled[first - 1])
        first--;
    while (past < count && past - piece < FARTHEST_LOOK && self->header->is_filled[past])
        past++;
    *begin = first * PIECE_SIZE;
    *end = past == count ? self->address.size : past * PIECE_SIZE;
}
