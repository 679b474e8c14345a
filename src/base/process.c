#include "base/process.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    FIELD_ID = 1,
    FIELD_NAME = 2,
    FIELD_STATE = 3,
    FIELD_PARENT = 4,
    FIELD_FLAGS = 9,
    FIELD_START_TIME = 22
};

/* The kernel's PF_EXITING and PF_DUMPCORE. */
#define FLAGS_DYING (0x4 | 0x200)

static struct phrase proc_path(pid_t process, const char *file)
{
    if (process == PROCESS_SELF)
        return phrase_format("/proc/self/%s", file);
    return phrase_format("/proc/%d/%s", (int)process, file);
}

/* A number, or the letter of the state. 0 if the process is gone. */
static uint64_t stat_field(pid_t process, int wanted)
{
    FILE *file = fopen(proc_path(process, "stat").text, "re");
    if (!file)
        return 0;
    char line[1024];
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    fclose(file);

    /* The name may hold blanks and brackets, so later fields are counted from its end. */
    const char *field = wanted == FIELD_ID ? line : strrchr(line, ')');
    for (int number = FIELD_NAME; field && number < wanted; number++)
        field = strchr(field + 1, ' ');
    if (!field)
        return 0;
    return wanted == FIELD_STATE ? (unsigned char)field[1] : strtoull(field, NULL, 10);
}

pid_t process_parent(pid_t process)
{
    return (pid_t)stat_field(process, FIELD_PARENT);
}

/* The folder has a link for each thread, and two of its own. This way takes no descriptor. */
int process_thread_count(pid_t process)
{
    struct stat info;
    return stat(proc_path(process, "task").text, &info) == 0 ? (int)info.st_nlink - 2 : 0;
}

bool process_is_dumping_core(pid_t process)
{
    FILE *file = fopen(proc_path(process, "status").text, "re");
    if (!file)
        return false;
    bool is_dumping = false;
    for (char line[256]; !is_dumping && fgets(line, sizeof line, file);)
        is_dumping = strcmp(line, "CoreDumping:\t1\n") == 0;
    fclose(file);
    return is_dumping;
}

bool process_is_dying(pid_t process)
{
    /* gVisor shows no flags. Linux shows those of the main thread, which need not be the one that dumps. */
    return (stat_field(process, FIELD_FLAGS) & FLAGS_DYING) || stat_field(process, FIELD_STATE) == 'Z' ||
           process_is_dumping_core(process);
}

/* Parses the link's text, "pid:[4026531836]". Under gVisor each stat() of it gives a new inode. */
static uint64_t namespace_of(pid_t process)
{
    char link[64] = "";
    if (readlink(proc_path(process, "ns/pid").text, link, sizeof link - 1) < 0)
        return 0;
    return strtoull(link + strcspn(link, "0123456789"), NULL, 10);
}

uint64_t process_identity(pid_t process)
{
    uint64_t id = stat_field(process, FIELD_ID);
    if (id == 0)
        return 0;
    uint64_t digest = hash_word(0, namespace_of(process));
    return hash_word(hash_word(digest, id), stat_field(process, FIELD_START_TIME));
}

/* The value, if `entry` is NAME=VALUE. */
static const char *value_of(const char *entry, const char *name)
{
    size_t length = strlen(name);
    return strncmp(entry, name, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

bool process_started_with(pid_t process, const char *const *variables)
{
    FILE *file = fopen(proc_path(process, "environ").text, "re");
    if (!file)
        return false;
    uint64_t differing = 0;
    for (int index = 0; variables[index]; index++)
        differing |= getenv(variables[index]) ? rank_bit(index) : 0;

    char *entry = NULL;
    size_t capacity = 0;
    while (getdelim(&entry, &capacity, '\0', file) > 0) {
        for (int index = 0; variables[index]; index++) {
            const char *ours = getenv(variables[index]);
            const char *theirs = value_of(entry, variables[index]);
            if (ours && theirs && strcmp(ours, theirs) == 0)
                differing &= ~rank_bit(index);
            else if (theirs)
                differing |= rank_bit(index);
        }
    }
    free(entry);
    fclose(file);
    return differing == 0;
}
