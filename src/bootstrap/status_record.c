#include "bootstrap/status_record.h"

#include "base/numbers.h"

#include <string.h>

#define FRESH_HEARTBEATS 5

void notice_post_wait(struct notice *notice, uint64_t heartbeat, const struct wait_report *wait)
{
    struct wait_report posted;
    if (notice_read_wait(notice, heartbeat, &posted) && posted.seconds > wait->seconds)
        return;
    uint64_t words[LENGTH_OF(notice->wait)];
    memcpy(words, wait, sizeof words);
    for (size_t index = 0; index < LENGTH_OF(words); index++)
        atomic_store_explicit(&notice->wait[index], words[index], memory_order_relaxed);
    atomic_store(&notice->posted_at, heartbeat);
}

bool notice_read_wait(const struct notice *notice, uint64_t heartbeat, struct wait_report *wait)
{
    if (!counter_reached(atomic_load(&notice->posted_at) + FRESH_HEARTBEATS, heartbeat))
        return false;
    uint64_t words[LENGTH_OF(notice->wait)];
    for (size_t index = 0; index < LENGTH_OF(words); index++)
        words[index] = atomic_load_explicit(&notice->wait[index], memory_order_relaxed);
    memcpy(wait, words, sizeof words);
    wait->activity.text[sizeof wait->activity.text - 1] = '\0';
    return wait->seconds > 0;
}
