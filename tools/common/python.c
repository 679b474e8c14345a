#include "tools/common/python.h"

#include <fcntl.h>
#include <regex.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The package's entry point sets it. */
#define OWN_PYTHON_VARIABLE "_SHMCCL_PYTHON"

static bool is_program(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0;
}

/* Looks where execvp would. */
static bool find_program(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/'))
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_program(path);
    for (const char *folder = getenv("PATH"); folder;) {
        int length = (int)strcspn(folder, ":");
        if (snprintf(path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "./", name) < PATH_MAX &&
            is_program(path))
            return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

static bool find_if_python(const char *word, char python[PATH_MAX])
{
    regex_t pattern;
    if (regcomp(&pattern, "(^|/)python[0-9.]*t?$", REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool is_python = regexec(&pattern, word, 0, NULL, 0) == 0;
    regfree(&pattern);
    return is_python && find_program(word, python);
}

static bool find_interpreter(const char *word, char python[PATH_MAX])
{
    char line[PATH_MAX];
    FILE *script = find_program(word, line) ? fopen(line, "re") : NULL;
    if (!script)
        return false;
    bool is_script = fgets(line, sizeof line, script) && strncmp(line, "#!", 2) == 0;
    fclose(script);
    char *rest = line + 2;
    for (char *part; is_script && (part = strsep(&rest, " \t\n"));)
        if (find_if_python(part, python))
            return true;
    return false;
}

bool python_find_for(const char *word, char python[PATH_MAX])
{
    return find_if_python(word, python) || find_interpreter(word, python);
}

bool python_find_default(char python[PATH_MAX])
{
    const char *own = getenv(OWN_PYTHON_VARIABLE);
    return find_program(own ? own : "python3", python);
}

void python_forget_default(void)
{
    unsetenv(OWN_PYTHON_VARIABLE);
}

/*
 * The answer has a descriptor of its own, since imports may print. The current folder is taken off the path,
 * where its files would replace the modules that the script imports.
 */
#define ANSWER_DESCRIPTOR 3
static const char wrapper[] = "import sys\n"
                              "sys.path[:] = filter(None, sys.path)\n"
                              "import json, os, signal\n"
                              "signal.alarm(120)\n"
                              "try:\n"
                              "    exec(sys.argv[1])\n"
                              "    reply = {'answer': answer}\n"
                              "except Exception as error:\n"
                              "    reply = {'error': repr(error)}\n"
                              "os.write(3, json.dumps(reply).encode())\n";

static int start(const char *python, const char *script, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, ANSWER_DESCRIPTOR);
    for (int standard = 0; standard < ANSWER_DESCRIPTOR; standard++)
        posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0);
    const char *arguments[] = {python, "-c", wrapper, script, NULL};
    int error = posix_spawn(child, python, &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

shmccl_status python_ask(const char *python, const char *script, json_t **answer)
{
    int ends[2];
    pid_t child;
    if (pipe(ends) != 0)
        return error_system("cannot make a pipe");
    int error = start(python, script, ends[1], &child);
    close(ends[1]);
    json_t *reply = error ? NULL : json_loadfd(ends[0], JSON_DISABLE_EOF_CHECK, NULL);
    close(ends[0]);
    if (error)
        return error_set(SHMCCL_ERR_SYSTEM, "cannot start %s: %s", python, strerror(error));
    waitpid(child, NULL, 0);
    const char *cause = json_string_value(json_object_get(reply, "error"));
    *answer = json_incref(json_object_get(reply, "answer"));
    shmccl_status status = *answer ? SHMCCL_OK
                                   : error_set(SHMCCL_ERR_SYSTEM, "%s fails: %.500s", python,
                                               cause ? cause : "it has ended without an answer");
    json_decref(reply);
    return status;
}
