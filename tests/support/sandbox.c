#include "support/sandbox.h"

#include "support/box.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

static int user_namespace = -1; /* the test's own, unless the user needs another to mount */
static int mount_namespace = -1;
static int folder = -1;

static bool write_file(const char *path, const char *text)
{
    int file = open(path, O_WRONLY);
    bool is_written = file >= 0 && write(file, text, strlen(text)) > 0;
    close(file);
    return is_written;
}

static bool gain_right_to_mount(void)
{
    char users[64];
    char groups[64];
    snprintf(users, sizeof users, "%u %u 1", geteuid(), geteuid());
    snprintf(groups, sizeof groups, "%u %u 1", getegid(), getegid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_file("/proc/self/uid_map", users) &&
           write_file("/proc/self/setgroups", "deny") && write_file("/proc/self/gid_map", groups);
}

/* Stops itself once the namespaces exist, or exits with errno. */
static _Noreturn void build(const char *size)
{
    char options[64];
    snprintf(options, sizeof options, "size=%s", size);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if ((unshare(CLONE_NEWNS) == 0 || gain_right_to_mount()) &&
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
        mount("tmpfs", "/dev/shm", "tmpfs", 0, options) == 0)
        raise(SIGSTOP);
    _exit(errno);
}

static int open_of(pid_t process, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

void sandbox_create(const char *size)
{
    pid_t builder = fork();
    if (builder == 0)
        build(size);
    int status = 0;
    cr_assert(builder > 0 && waitpid(builder, &status, WUNTRACED) == builder);
    if (!WIFSTOPPED(status)) {
        char reason[128];
        snprintf(reason, sizeof reason, "no namespace for a /dev/shm of its own: %s",
                 strerror(WEXITSTATUS(status)));
        box_skip(reason);
    }
    user_namespace = open_of(builder, "ns/user");
    mount_namespace = open_of(builder, "ns/mnt");
    folder = open_of(builder, "root/dev/shm");
    kill(builder, SIGKILL);
    waitpid(builder, NULL, 0);
    cr_assert(user_namespace >= 0 && mount_namespace >= 0 && folder >= 0);
}

void sandbox_enter(struct rank *rank)
{
    /* EINVAL means that the rank is in that user namespace already. */
    CHECK((setns(user_namespace, CLONE_NEWUSER) == 0 || errno == EINVAL) &&
              setns(mount_namespace, CLONE_NEWNS) == 0,
          "rank %d cannot enter the sandbox: %s", rank->index, strerror(errno));
}

int sandbox_file_count(void)
{
    struct dirent **entries;
    int count = scandirat(folder, ".", &entries, NULL, NULL);
    for (int index = 0; index < count; index++)
        free(entries[index]);
    if (count >= 0)
        free(entries);
    return count - 2;
}

uint64_t sandbox_used_bytes(void)
{
    struct statvfs space;
    return fstatvfs(folder, &space) == 0 ? (uint64_t)(space.f_blocks - space.f_bfree) * space.f_frsize
                                         : UINT64_MAX;
}
