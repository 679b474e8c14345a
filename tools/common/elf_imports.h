/* The symbols that a shared library needs from others. */
#pragma once

#include "base/error.h"

/* Calls `visit` with each that is not weak. The library is only read, so it need not be loadable. */
shmccl_status elf_imports_visit(const char *path, void (*visit)(const char *name, void *argument),
                                void *argument);
