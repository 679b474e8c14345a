#include "gpusim/run_file.h"

#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A live run locks its file before it sizes it, so a full-sized file that can be locked has no owner. */
static bool is_abandoned(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && status.st_size == sizeof(run_state) &&
           flock(descriptor, LOCK_EX | LOCK_NB) == 0;
}

static void remove_abandoned_files(const char *directory)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/gpusim-run.??????", directory);
    glob_t found;
    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int descriptor = open(found.gl_pathv[i], O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
        if (descriptor < 0)
            continue;
        if (is_abandoned(descriptor))
            unlink(found.gl_pathv[i]);
        close(descriptor);
    }
    globfree(&found);
}

bool run_file_create(run_file *file)
{
    const char *directory = getenv("TMPDIR");
    if (!directory || *directory != '/')
        directory = "/tmp";
    remove_abandoned_files(directory);

    snprintf(file->path, sizeof file->path, "%s/gpusim-run.XXXXXX", directory);
    file->descriptor = mkostemp(file->path, O_CLOEXEC);
    if (file->descriptor < 0) {
        warn("cannot create a file in %s", directory);
        return false;
    }
    file->state = MAP_FAILED;
    if (flock(file->descriptor, LOCK_EX) == 0 && ftruncate(file->descriptor, sizeof(run_state)) == 0)
        file->state = mmap(NULL, sizeof(run_state), PROT_READ | PROT_WRITE, MAP_SHARED, file->descriptor, 0);
    if (file->state == MAP_FAILED) {
        warn("cannot map %s", file->path);
        run_file_remove(file);
        return false;
    }
    return true;
}

void run_file_remove(run_file *file)
{
    if (file->state != MAP_FAILED)
        munmap(file->state, sizeof(run_state));
    unlink(file->path);
    close(file->descriptor);
}
