/*
 * Makes one of the library's allocations or system calls go wrong, on any thread of the process. The linker
 * routes them through here.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* In shared memory, if the test is to read it. */
struct injection {
    int step;                /* the index of the call that fails, from 0; -1 for none */
    bool kills;              /* the process dies there, instead of the call failing */
    const char *injected_in; /* the name of the function, once the fault was injected */
    /* Called before each wrapped function; may be NULL. */
    void (*observe)(const char *function, bool is_injected);
};

void injection_begin(struct injection *fault);
void injection_end(void);

/* How many blocks are allocated. Only a difference means anything. */
int injection_allocation_count(void);
