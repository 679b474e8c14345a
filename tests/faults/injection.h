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
    int step;             /* which call, from 0; -1 for none */
    bool kills;           /* the process dies there, instead of the call failing */
    const char *struck;   /* the function, once that has happened */
    atomic_bool has_seat; /* the rank has got as far as to greet the others */
};

void injection_begin(struct injection *fault);
/* Returns how many blocks were allocated and not freed since. */
int injection_end(void);

#endif
