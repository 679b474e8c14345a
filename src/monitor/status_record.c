#include "monitor/status_record.h"

#include "base/numbers.h"

#include <string.h>

#define FRESH_HEARTBEATS 5

void status_record_post_wait(struct status_record *status_record, uint64_t heartbeat,
                             const struct wait_report *wait)
{
    struct wait_report posted;
    if (status_record_read_wait(status_record, heartbeat, &posted) && posted.seconds > wait->seconds)
        return;
    uint64_t words[LENGTH_OF(status_record->wait)];
    memcpy(words, wait, sizeof words);
    for (size_t index = 0; index < LENGTH_OF(words); index++)
        atomic_store_explicit(&status_record->wait[index], words[index], memory_order_relaxed);
    atomic_store(&status_record->posted_at, heartbeat);
}

bool status_record_read_wait(const struct status_record *status_record, uint64_t heartbeat,
                             struct wait_report *wait)
{
    if (!counter_reached(atomic_load(&status_record->posted_at) + FRESH_HEARTBEATS, heartbeat))
        return false;
    uint64_t words[LENGTH_OF(status_record->wait)];
    for (size_t index = 0; index < LENGTH_OF(words); index++)
        words[index] = atomic_load_explicit(&status_record->wait[index], memory_order_relaxed);
    memcpy(wait, words, sizeof words);
    wait->activity.text[sizeof wait->activity.text - 1] = '\0';
    return wait->seconds > 0;
}
