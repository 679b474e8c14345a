#include "tools/status/find.h"

#include "base/process.h"

#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool descends_from(pid_t process, pid_t ancestor)
{
    while (process > 0 && process != ancestor)
        process = process_parent(process);
    return process == ancestor;
}

static bool is_segment_link(const char *link)
{
    static const char named[] = "/dev/shm/shmccl.";
    char target[256] = "";
    if (readlink(link, target, sizeof target - 1) < 0)
        return false;
    return strncmp(target, named, strlen(named)) == 0 || strcmp(target, "/memfd:shmccl (deleted)") == 0;
}

/* `seen` has a key for each file that has been scanned. */
static void scan_descriptor(const char *link, json_t *seen, const struct visitor *visitor)
{
    int file = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return;
    struct stat facts;
    char key[64];
    if (fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid()) {
        snprintf(key, sizeof key, "%jx:%jx", (uintmax_t)facts.st_dev, (uintmax_t)facts.st_ino);
        if (!json_object_get(seen, key))
            scan_file(file, visitor);
        json_object_set_new(seen, key, json_true());
    }
    close(file);
}

static void scan_process(const char *folder, json_t *seen, const struct visitor *visitor)
{
    char pattern[64];
    glob_t links = {0};
    snprintf(pattern, sizeof pattern, "%s/fd/*", folder);
    glob(pattern, 0, NULL, &links);
    for (size_t index = 0; index < links.gl_pathc; index++)
        if (is_segment_link(links.gl_pathv[index]))
            scan_descriptor(links.gl_pathv[index], seen, visitor);
    globfree(&links);
}

void find_jobs(pid_t process, const struct visitor *visitor)
{
    json_t *seen = json_object();
    glob_t folders = {0};
    glob("/proc/[0-9]*", 0, NULL, &folders);
    for (size_t index = 0; index < folders.gl_pathc; index++) {
        const char *folder = folders.gl_pathv[index];
        if (process == 0 || descends_from((pid_t)strtol(basename(folder), NULL, 10), process))
            scan_process(folder, seen, visitor);
    }
    globfree(&folders);
    json_decref(seen);
}
