#include "monitor/job_profile.h"

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/self.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct held {
    struct profile *profile;
    uint64_t identity;
    uint64_t inode;
    uint64_t offset;
    int file;
    uint32_t link_index; /* of this process's link in the profile */
    struct held *older;
};

static struct held *newest;
static struct profile *_Atomic current; /* that of `newest`, for threads that do not have the caller's lock */

shmccl_status job_profile_create(int file, struct extent extent, uint64_t *identity)
{
    TRY(region_commit(file, extent));
    *identity = (uint64_t)(clock_now() * 1e6) << 16 | (self_token() & 0xffff) | 1;
    if (pwrite(file, identity, sizeof *identity,
               (off_t)(extent.offset + offsetof(struct profile, identity))) < 0)
        return error_system("cannot write to the shared memory of SHMCCL_REPORT");
    return SHMCCL_OK;
}

static bool is_held(uint64_t identity)
{
    const struct held *held = newest;
    while (held && held->identity != identity)
        held = held->older;
    return held != NULL;
}

/* False unless the profile is there. region_map would take self_lock, which an ending process may hold. */
static bool map(struct held *held)
{
    struct stat facts;
    uint64_t identity;
    if (fstat(held->file, &facts) != 0 || held->offset + sizeof(struct profile) > (uint64_t)facts.st_size ||
        pread(held->file, &identity, sizeof identity, (off_t)held->offset) != sizeof identity ||
        identity != held->identity)
        return false;
    held->inode = facts.st_ino;
    held->profile = mmap(NULL, sizeof(struct profile), PROT_READ | PROT_WRITE, MAP_SHARED, held->file,
                         (off_t)held->offset);
    return held->profile != MAP_FAILED;
}

/* Takes over the descriptor, which may be -1. */
static bool hold(int file, uint64_t offset, uint64_t identity)
{
    struct held *held = file < 0 ? NULL : malloc(sizeof *held);
    if (held)
        *held = (struct held){.identity = identity, .offset = offset, .file = file};
    if (!held || !map(held)) {
        if (file >= 0)
            close(file);
        free(held);
        return false;
    }
    held->profile->holders++;
    held->link_index = held->profile->joined++ % PROFILE_LINKS;
    struct held **place = &newest;
    while (*place && (*place)->identity > identity)
        place = &(*place)->older;
    held->older = *place;
    *place = held;
    current = newest->profile;
    return true;
}

shmccl_status job_profile_hold(int file, uint64_t offset, uint64_t identity)
{
    if (!is_held(identity) && !hold(fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), offset, identity))
        return error_system("cannot map the shared memory of SHMCCL_REPORT");
    job_profile_merge();
    return SHMCCL_OK;
}

/* The link's process may have ended or be in another PID namespace, so the path may lead to any file. */
static int open_link(const struct profile_link *link)
{
    struct phrase path = phrase_format("/proc/%d/fd/%d", link->pid, link->file);
    struct stat facts;
    if (stat(path.text, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_uid != geteuid() ||
        facts.st_ino != link->inode)
        return -1;
    descriptors_reserve_standard();
    int file = open(path.text, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    descriptors_release_standard();
    return file;
}

/* A link that cannot be followed, or is just being rewritten, is tried again at the next merge. */
static bool follow_a_link(void)
{
    for (const struct held *held = newest; held; held = held->older) {
        const struct profile_link *links = held->profile->links;
        for (const struct profile_link *link = links; link < links + PROFILE_LINKS; link++) {
            uint64_t identity = link->identity;
            if (identity > newest->identity && hold(open_link(link), link->offset, identity))
                return true;
        }
    }
    return false;
}

static void move_to_newest(void)
{
    for (const struct held *held = newest ? newest->older : NULL; held; held = held->older) {
        struct profile_link *link = &held->profile->links[held->link_index];
        link->inode = newest->inode;
        link->offset = newest->offset;
        link->pid = getpid();
        link->file = newest->file;
        link->identity = newest->identity;
        profile_move(held->profile, newest->profile);
    }
}

void job_profile_merge(void)
{
    while (follow_a_link())
        continue;
    move_to_newest();
}

struct profile *job_profile(void)
{
    return current;
}

uint64_t job_profile_offset(void)
{
    return newest->offset;
}

void job_profile_count(enum lane_kind kind, struct call_count count)
{
    _Atomic uint64_t *row = current->rows[profile_row(kind, (int)count.row)];
    figure_add(&row[ROW_CALLS], count.calls);
    figure_add(&row[ROW_BYTES], count.bytes);
}

bool job_profile_leave(void)
{
    move_to_newest();
    return newest && --newest->profile->holders == 0;
}

void job_profile_close(void)
{
    current = NULL;
    while (newest) {
        struct held *held = newest;
        newest = held->older;
        munmap(held->profile, sizeof(struct profile));
        close(held->file);
        free(held);
    }
}
