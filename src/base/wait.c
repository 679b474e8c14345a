#include "base/wait.h"

#include "base/clock.h"
#include "base/self.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A futex wake-up costs tens of microseconds, so a rank stays awake for a peer that is one chunk behind. */
#define SPIN_SECONDS 50e-6
#define YIELD_SECONDS 500e-6
#define LONGEST_NAP_SECONDS 2e-3
#define LONGEST_SLEEP_SECONDS 1.0
#define PRIVATE_SLEEP_SECONDS 3600.0

void bell_ring(struct bell *bell)
{
    atomic_store(&bell->has_sleepers, 0);
    atomic_fetch_add(&bell->rings, 1);
    syscall(SYS_futex, &bell->rings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void bell_sleep(struct bell *bell, uint32_t rings, double seconds)
{
    struct timespec span = clock_timespec(seconds);
    self_count_asleep(1);
    syscall(SYS_futex, &bell->rings, FUTEX_WAIT, rings, &span, NULL, 0);
    self_count_asleep(-1);
}

void wait_asleep(const struct awaited *awaited)
{
    uint32_t rings = atomic_load(&awaited->bell->rings);
    atomic_store(&awaited->bell->has_sleepers, 1);
    atomic_thread_fence(memory_order_seq_cst);
    if (!wait_briefly(awaited->counter, awaited->target, 1) && !atomic_load(awaited->failure))
        bell_sleep(awaited->bell, rings, awaited->is_private ? PRIVATE_SLEEP_SECONDS : LONGEST_SLEEP_SECONDS);
}

void wait_a_while(const struct awaited *awaited, struct patience *patience)
{
    if (!awaited->is_crowded && wait_briefly(awaited->counter, awaited->target, POLLS_PER_CLOCK_READ))
        return;
    double now = clock_now();
    if (patience->since == 0)
        patience->since = now;
    double waited = now - patience->since;
    if (waited < SPIN_SECONDS && !awaited->is_crowded)
        return;
    if (waited < YIELD_SECONDS) {
        sched_yield();
    } else if (awaited->bell) {
        wait_asleep(awaited);
    } else {
        self_count_asleep(1);
        clock_sleep(waited / 8 < LONGEST_NAP_SECONDS ? waited / 8 : LONGEST_NAP_SECONDS);
        self_count_asleep(-1);
    }
}
