/*
 * Makes one of the library's allocations or system calls go wrong. The linker routes them through here, and
 * only those of the thread that armed the fault count.
 */
#ifndef SHMCCL_TESTS_FAULTS_INJECTION_H
#define SHMCCL_TESTS_FAULTS_INJECTION_H

#include <stdatomic.h>
#include <stdbool.h>

/* In shared memory. */
struct injection {
    int step;               /* which call, from 0 */
    bool kills;             /* the process dies there, instead of the call failing */
    const char *struck;     /* the function, once that has happened */
    atomic_bool has_thread; /* the library has tried to start its monitor */
};

/* With a NULL `fault`, it only counts blocks. */
void injection_begin(struct injection *fault);
/* Returns how many blocks were allocated and not freed since. */
int injection_end(void);

#endif
