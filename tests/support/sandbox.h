/*
 * A /dev/shm of the test's own, which it may fill, empty and leave files in. The test is skipped where the
 * user may not make namespaces.
 *
 *     sandbox_create("64m");
 *     ranks_run((struct team){.size = 2, .before = sandbox_enter}, body, NULL);
 *     cr_assert_eq(sandbox_file_count(), 0);
 */
#pragma once

#include "support/ranks.h"

#include <stdint.h>

void sandbox_create(const char *size);
/* For a process with one thread. Inside, it may make further namespaces. */
void sandbox_enter(struct rank *rank);

/* From inside or outside. The bytes include those of files that have lost their name. */
int sandbox_file_count(void);
uint64_t sandbox_used_bytes(void);
