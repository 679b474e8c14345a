/*
 * The file in which a new version of PATH is written before it takes that name: PATH.PID.draft. Its writer
 * holds a lock on it, so a draft without one was left by a process that was killed.
 */
#pragma once

#include <limits.h>
#include <stdio.h>

/*
 * Removes the drafts that were left, and opens a new one. Rename or remove it before closing it. If it fails,
 * errno says why.
 */
FILE *draft_open(const char *path, char name[PATH_MAX]);
