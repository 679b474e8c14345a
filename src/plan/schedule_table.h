/* All schedules of one rank, built at set-up so that a call only looks one up. */
#ifndef SHMCCL_PLAN_BOOK_H
#define SHMCCL_PLAN_BOOK_H

#include "plan/schedule.h"
#include "plan/signature.h"

struct book {
    /* One schedule a root, or just one; NULL where there is no recipe. */
    struct schedule *pages[COLLECTIVE_COUNT][ALGORITHM_COUNT];
    struct schedule reducer; /* of this rank's CPU thread in the `cpu` all-reduce */
    int size;
};

/* `ring` lists the ranks in ring order; NULL means 0, 1, 2... */
shmccl_status book_write(int rank, int size, const uint8_t *ring, struct book *book);
void book_free(struct book *book); /* also one that is zeroed, or that book_write failed on */

static inline const struct schedule *book_find(const struct book *book, union call_kind kind)
{
    return &book->pages[kind.is.collective][kind.is.algorithm][kind.is.root];
}

#endif
