#include "api/faults/injection.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

static struct injection *_Atomic armed;
static atomic_int calls;
static atomic_int blocks;

void injection_begin(struct injection *fault)
{
    calls = 0;
    armed = fault;
}

void injection_end(void)
{
    armed = NULL;
}

int injection_allocation_count(void)
{
    return blocks;
}

static bool should_fail(const char *function, int error)
{
    struct injection *fault = armed;
    bool is_injected = fault && calls++ == fault->step;
    if (fault && fault->observe)
        fault->observe(function, is_injected);
    if (!is_injected)
        return false;
    fault->injected_in = function;
    if (fault->kills)
        raise(SIGKILL);
    errno = error;
    return true;
}

/* The build wraps each function that is named here at the start of a line. */
#define WRAP(name, type, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters
#define FAIL(name, type, parameters, arguments, error, failure)                 \
    WRAP(name, type, parameters)                                                \
    {                                                                           \
        return should_fail(#name, error) ? (failure) : __real_##name arguments; \
    }

// clang-format off
FAIL(shm_open, int, (const char *name, int flags, mode_t mode), (name, flags, mode), EMFILE, -1)
FAIL(shm_unlink, int, (const char *name), (name), EIO, -1)
FAIL(memfd_create, int, (const char *name, unsigned flags), (name, flags), EMFILE, -1)
FAIL(opendir, DIR *, (const char *name), (name), EMFILE, NULL)
FAIL(fstat, int, (int file, struct stat *facts), (file, facts), ENOMEM, -1)
FAIL(fstatvfs, int, (int file, struct statvfs *space), (file, space), EIO, -1)
FAIL(fcntl, int, (int file, int command, void *argument), (file, command, argument), ENOLCK, -1)
FAIL(posix_fallocate, int, (int file, off_t offset, off_t bytes), (file, offset, bytes), ENOSPC, ENOSPC)
FAIL(fallocate, int, (int file, int mode, off_t offset, off_t bytes), (file, mode, offset, bytes), EIO, -1)
FAIL(mmap, void *, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset), ENOMEM, MAP_FAILED)
FAIL(madvise, int, (void *at, size_t bytes, int advice), (at, bytes, advice), ENOMEM, -1)
FAIL(getrlimit, int, (int resource, struct rlimit *limit), (resource, limit), EPERM, -1)
FAIL(fopen, FILE *, (const char *path, const char *mode), (path, mode), EMFILE, NULL)
FAIL(pread, ssize_t, (int file, void *to, size_t bytes, off_t offset), (file, to, bytes, offset), EIO, -1)
FAIL(sched_getaffinity, int, (pid_t process, size_t bytes, cpu_set_t *cores), (process, bytes, cores), EINVAL, -1)
FAIL(getrandom, ssize_t, (void *buffer, size_t bytes, unsigned flags), (buffer, bytes, flags), ENOSYS, -1)
FAIL(pthread_create, int, (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument), EAGAIN, EAGAIN)
// clang-format on

static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

WRAP(malloc, void *, (size_t bytes))
{
    return should_fail("malloc", ENOMEM) ? NULL : counted(__real_malloc(bytes));
}

WRAP(calloc, void *, (size_t count, size_t bytes))
{
    return should_fail("calloc", ENOMEM) ? NULL : counted(__real_calloc(count, bytes));
}

WRAP(aligned_alloc, void *, (size_t alignment, size_t bytes))
{
    return should_fail("aligned_alloc", ENOMEM) ? NULL : counted(__real_aligned_alloc(alignment, bytes));
}

WRAP(free, void, (void *block))
{
    blocks -= block != NULL;
    __real_free(block);
}
