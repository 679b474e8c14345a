/* Finds the Python that a command would run, and asks it questions. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

/* Whether the word is a Python, or a script whose first line names one. That one is `python` then. */
bool python_find_for(const char *word, char python[PATH_MAX]);
/* The Python that has installed this command, or else python3 on PATH. False if there is neither. */
bool python_find_default(char python[PATH_MAX]);
/* Keeps a shmccl that a child starts from taking this one's Python for its own. */
void python_forget_default(void);

/* Runs the script, and gives the value of its variable `answer`, which the caller releases. */
shmccl_status python_ask(const char *python, const char *script, json_t **answer);
