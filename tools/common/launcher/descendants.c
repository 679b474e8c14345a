#include "tools/common/launcher/descendants.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/common/output.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECONDS_TO_DIE 5

/* If /proc belongs to another PID namespace, its numbers would name other processes here. */
static bool proc_is_ours(void)
{
    char link[16] = {0};
    return readlink("/proc/self", link, sizeof link - 1) > 0 && strtol(link, NULL, 10) == getpid();
}

static bool contains(const struct processes *processes, pid_t process)
{
    for (size_t index = 0; processes && index < processes->count; index++)
        if (processes->ids[index] == process)
            return true;
    return false;
}

static bool is_descendant(pid_t process, const struct processes *spared)
{
    while (process > 0 && !contains(spared, process)) {
        process = process_parent(process);
        if (process == getpid())
            return true;
    }
    return false;
}

struct processes descendants_list(const struct processes *spared)
{
    struct processes found = {0};
    DIR *folder = proc_is_ours() ? opendir("/proc") : NULL;
    if (!folder)
        return found;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        pid_t *ids =
            is_descendant(process, spared) ? reallocarray(found.ids, found.count + 1, sizeof *ids) : NULL;
        if (ids) {
            found.ids = ids;
            found.ids[found.count++] = process;
        }
    }
    closedir(folder);
    return found;
}

static void report_survivors(const struct processes *left)
{
    char pids[ERROR_TEXT_BYTES];
    struct text text = text_over(pids, sizeof pids);
    for (size_t index = 0; index < left->count; index++)
        text_add(&text, "%s%d", index ? ", " : "", (int)left->ids[index]);
    output_error("still there %d s after SIGKILL, perhaps stuck in a driver: pid%s %s", SECONDS_TO_DIE,
                 left->count == 1 ? "" : "s", pids);
}

void descendants_kill(const struct processes *spared)
{
    for (double deadline = clock_now() + SECONDS_TO_DIE;; clock_sleep(1e-3)) {
        struct processes left = descendants_list(spared);
        bool is_late = clock_now() > deadline;
        bool reached_any = false;
        for (size_t index = 0; index < left.count; index++) {
            reached_any |= kill(left.ids[index], SIGKILL) == 0;
            waitpid(left.ids[index], NULL, WNOHANG);
        }
        if (reached_any && is_late)
            report_survivors(&left);
        free(left.ids);
        if (!reached_any || is_late)
            return;
    }
}
