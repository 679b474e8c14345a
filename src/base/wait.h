/*
 * Waiting for a counter in shared memory: spin briefly, then yield, then sleep on a futex.
 *
 * No wake-up is lost. The writer stores its counter and then loads has_sleepers; the sleeper sets
 * has_sleepers and then loads the counter; each has a full fence in between, so at least one of them sees the
 * other. A ring that falls between the sleeper's last poll and its sleep changes the futex word, and the
 * sleep returns at once.
 */
#pragma once

#include "base/numbers.h"

#include <stdatomic.h>

/* A futex in shared memory. The writer of some counters rings it; those who wait for them sleep on it. */
struct bell {
    _Atomic uint32_t has_sleepers;
    _Atomic uint32_t rings;
};

void bell_ring(struct bell *bell);

/* Without a fence it may miss a sleeper, so bell_notify must follow before the caller waits or returns. */
static inline void bell_ring_if_seen(struct bell *bell)
{
    if (atomic_load_explicit(&bell->has_sleepers, memory_order_relaxed))
        bell_ring(bell);
}

/* To be called after the store to a counter. It makes no system call unless somebody sleeps. */
static inline void bell_notify(struct bell *bell)
{
    atomic_thread_fence(memory_order_seq_cst);
    bell_ring_if_seen(bell);
}

/* Sleeps until the bell has rung since `rings` was read from it, or for `seconds`. It may wake early. */
void bell_sleep(struct bell *bell, uint32_t rings, double seconds);

#define POLLS_PER_CLOCK_READ 64

static inline void wait_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Whether the counter reaches the target within `polls` loads. It orders no other access. */
static inline bool wait_briefly(const _Atomic uint64_t *counter, uint64_t target, int polls)
{
    while (!counter_reached(atomic_load_explicit(counter, memory_order_relaxed), target)) {
        if (--polls == 0)
            return false;
        wait_relax();
    }
    return true;
}

struct awaited {
    const _Atomic uint64_t *counter;
    uint64_t target;
    struct bell *bell;               /* NULL if the writer rings no bell, as a GPU does not */
    const _Atomic uint32_t *failure; /* ends the wait when it is not 0; whoever sets it has the bell rung */
    bool is_crowded;                 /* more ranks than cores: spinning only keeps the writer from running */
    bool is_private; /* the writer is a thread of this process, and so cannot die halfway through a ring */
};

/* How long the caller has been without progress. Zero it after progress. */
struct patience {
    double since;
};

/*
 * Returns when the counter has reached its target, on failure, or after a while; the caller polls and calls
 * again. With a bell it may sleep for long. Without one it sleeps for a small part of the time waited so far.
 */
void wait_a_while(const struct awaited *awaited, struct patience *patience);
/* The same without spinning first. It needs a bell. */
void wait_asleep(const struct awaited *awaited);
