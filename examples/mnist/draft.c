#include "draft.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdbool.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".draft"

/* Whoever had the lock before may have renamed or removed the file. */
static bool still_has_name(int file, int folder, const char *name)
{
    struct stat opened;
    struct stat named;
    return fstat(file, &opened) == 0 && fstatat(folder, name, &named, 0) == 0 &&
           opened.st_ino == named.st_ino;
}

static bool is_draft_of(const char *name, const char *original)
{
    size_t length = strlen(original);
    if (strncmp(name, original, length) != 0 || name[length] != '.')
        return false;
    size_t digits = strspn(name + length + 1, "0123456789");
    return digits > 0 && strcmp(name + length + 1 + digits, SUFFIX) == 0;
}

static void remove_left_drafts(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    DIR *folder = opendir(dirname(copy));
    if (!folder)
        return;
    const char *original = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        int file = is_draft_of(name, original) ? openat(dirfd(folder), name, O_RDONLY | O_NONBLOCK) : -1;
        if (file < 0)
            continue;
        if (flock(file, LOCK_SH | LOCK_NB) == 0 && still_has_name(file, dirfd(folder), name))
            unlinkat(dirfd(folder), name, 0);
        close(file);
    }
    closedir(folder);
}

FILE *draft_open(const char *path, char name[PATH_MAX])
{
    if (snprintf(name, PATH_MAX, "%s.%d" SUFFIX, path, (int)getpid()) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    remove_left_drafts(path);
    for (;;) {
        /* A process in another container may have our pid, so the file is emptied only under the lock. */
        FILE *file = fopen(name, "ab");
        if (!file)
            return NULL;
        /* Where the file system has no locks, nobody removes drafts. */
        bool is_ours = flock(fileno(file), LOCK_EX) != 0 || still_has_name(fileno(file), AT_FDCWD, name);
        if (is_ours && ftruncate(fileno(file), 0) == 0)
            return file;
        fclose(file);
        if (is_ours)
            return NULL;
    }
}
