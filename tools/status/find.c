#include "tools/status/find.h"

#include "base/process.h"
#include "tools/common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static bool descends_from(pid_t process, pid_t ancestor)
{
    while (process > 0 && process != ancestor)
        process = process_parent(process);
    return process == ancestor;
}

/* A link has the mode in which its file was opened. Ranks write, and another `shmccl status` only reads. */
static bool is_segment_link(const char *link)
{
    static const char named[] = "/dev/shm/shmccl.";
    char target[256] = "";
    struct stat facts;
    if (lstat(link, &facts) != 0 || !(facts.st_mode & S_IWUSR) ||
        readlink(link, target, sizeof target - 1) < 0)
        return false;
    return strncmp(target, named, strlen(named)) == 0 || strcmp(target, "/memfd:shmccl (deleted)") == 0;
}

/* `seen` has a key for each file that has been read. */
static void scan_descriptor(const char *link, bool is_wanted, json_t *seen, struct survey *survey)
{
    struct stat facts;
    if (stat(link, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_uid != geteuid())
        return;
    struct phrase key = phrase_format("%jx:%jx", (uintmax_t)facts.st_dev, (uintmax_t)facts.st_ino);
    int file = json_object_get(seen, key.text) ? -1 : open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 && errno == EMFILE)
        exit(output_error("there are more jobs than files that may be open; raise ulimit -n"));
    if (file < 0)
        return;
    json_object_set_new(seen, key.text, json_true());
    survey_add_file(survey, file, is_wanted);
}

static void scan_process(const char *folder, bool is_wanted, json_t *seen, struct survey *survey)
{
    glob_t links = {0};
    glob(phrase_format("%s/fd/*", folder).text, 0, NULL, &links);
    for (size_t index = 0; index < links.gl_pathc; index++)
        if (is_segment_link(links.gl_pathv[index]))
            scan_descriptor(links.gl_pathv[index], is_wanted, seen, survey);
    globfree(&links);
}

/* Other processes are read too, since a job may have groups of which `process` is no member. */
struct survey find_jobs(pid_t process)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    struct survey survey = {0};
    json_t *seen = json_object();
    glob_t folders = {0};
    glob("/proc/[0-9]*", 0, NULL, &folders);
    for (int is_wanted = 1; is_wanted >= 0; is_wanted--) {
        for (size_t index = 0; index < folders.gl_pathc; index++) {
            const char *folder = folders.gl_pathv[index];
            if ((process == 0 || descends_from((pid_t)strtol(basename(folder), NULL, 10), process)) ==
                is_wanted)
                scan_process(folder, is_wanted, seen, &survey);
        }
    }
    globfree(&folders);
    json_decref(seen);
    survey_finish(&survey);
    return survey;
}
