#include "runtime/shared_pages.h"

#include "runtime/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PIN_NANOSECONDS = 2000000
};

typedef struct {
    uint64_t device, inode, first_page, last_page;
} file_pages;

/* A line of /proc/self/maps begins "start-end rw-s offset major:minor inode". Only the mapping in which the
 * range starts is looked at. */
static bool find_file_pages(uintptr_t address, size_t size, file_pages *pages)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    const uint64_t page = sysconf(_SC_PAGESIZE);
    bool is_shared = false;
    char *line = NULL, *rest;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) {
        uint64_t start = strtoull(line, &rest, 16);
        if (address >= strtoull(rest + 1, &rest, 16))
            continue;
        is_shared = rest[strlen(" rw-")] == 's';
        uint64_t offset = strtoull(rest + strlen(" rw-s"), &rest, 16) + (address - start);
        uint64_t major = strtoull(rest, &rest, 16);
        uint64_t device = major << 32 | strtoull(rest + 1, &rest, 16);
        *pages = (file_pages){device, strtoull(rest, NULL, 10), offset / page, (offset + size - 1) / page};
        break;
    }
    free(line);
    fclose(maps);
    return is_shared;
}

/* The top bit of a page's entry in /proc/self/pagemap says that it is present. */
static bool is_faulted_in(uintptr_t address, size_t size)
{
    int descriptor = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return !violation(cudaErrorNotSupported, "register_unfaulted=off needs /proc/self/pagemap");
    const uint64_t page = sysconf(_SC_PAGESIZE);
    bool is_present = true;
    for (uint64_t number = address / page, entry; is_present && number * page < address + size; number++)
        is_present =
            pread(descriptor, &entry, sizeof entry, (off_t)(number * sizeof entry)) == sizeof entry &&
            entry >> 63;
    close(descriptor);
    return is_present;
}

static bool is_pinning(const run_registration *other, const file_pages *pages, int64_t at)
{
    return other->lasts_until > at && other->device == pages->device && other->inode == pages->inode &&
           other->first_page <= pages->last_page && pages->first_page <= other->last_page;
}

/* Each caller publishes its own entry before it reads the others, so of two that overlap at least one sees
 * the other. An entry expires by itself, also if its process is killed. */
static bool pins_alone(const file_pages *pages)
{
    const int64_t start = now_nanoseconds();
    run_registration *all = process.run->registrations;
    run_registration *mine = &all[process.run->registration_count++ % RUN_REMEMBERED];
    mine->device = pages->device;
    mine->inode = pages->inode;
    mine->first_page = pages->first_page;
    mine->last_page = pages->last_page;
    mine->lasts_until = start + PIN_NANOSECONDS;
    bool is_alone = true;
    for (int i = 0; i < RUN_REMEMBERED; i++)
        is_alone = is_alone && (&all[i] == mine || !is_pinning(&all[i], pages, start));
    pthread_mutex_unlock(&process.lock);
    while (now_nanoseconds() < start + PIN_NANOSECONDS)
        usleep(PIN_NANOSECONDS / 1000);
    pthread_mutex_lock(&process.lock);
    return is_alone;
}

bool shared_pages_pin(const void *pointer, size_t size)
{
    const box *options = &process.box;
    file_pages pages;
    if ((options->register_unfaulted && !options->register_collisions) ||
        !find_file_pages((uintptr_t)pointer, size, &pages))
        return true;
    return (options->register_unfaulted || is_faulted_in((uintptr_t)pointer, size)) &&
           (!options->register_collisions || pins_alone(&pages));
}
