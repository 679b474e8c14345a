#include "runtime/idle.h"

#include "runtime/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    STALL_NANOSECONDS = 50000000
};

static bool is_runnable(int pid, long thread)
{
    char path[64], line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/task/%ld/stat", pid, thread);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const char *name_end = read(descriptor, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
    close(descriptor);
    return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

static bool has_runnable_thread(int pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    if (!threads)
        return false;
    bool is_found = false;
    for (const struct dirent *each; !is_found && (each = readdir(threads));) {
        long thread = strtol(each->d_name, NULL, 10);
        is_found = thread && thread != gettid() && is_runnable(pid, thread);
    }
    closedir(threads);
    return is_found;
}

bool run_is_idle(uint32_t bell)
{
    static uint32_t last_bell;
    static int64_t rung_at;
    if (!rung_at || bell != last_bell)
        rung_at = now_nanoseconds();
    last_bell = bell;
    if (now_nanoseconds() - rung_at > STALL_NANOSECONDS)
        return true;
    /* Two passes, since a thread that the first has not reached yet can wake one that it
     * has already checked. */
    for (int i = 0; i < 2 * RUN_REMEMBERED; i++) {
        int pid = process.run->pids[i % RUN_REMEMBERED];
        if (pid && has_runnable_thread(pid))
            return false;
    }
    return true;
}
