#include "monitor/status_record.h"

#include "base/numbers.h"

#include <string.h>

_Static_assert(offsetof(struct wait_report, seconds) == 0, "the first word tells whether there is a wait");

void wait_board_post(struct wait_board *board, const struct wait_report *wait)
{
    uint64_t words[LENGTH_OF(board->words)];
    memcpy(words, wait, sizeof words);
    for (size_t index = LENGTH_OF(words); index-- > 0;)
        atomic_store_explicit(&board->words[index], words[index], memory_order_release);
}

void wait_board_clear(struct wait_board *board)
{
    atomic_store_explicit(&board->words[0], 0, memory_order_relaxed);
}

bool wait_board_read(const struct wait_board *board, struct wait_report *wait)
{
    uint64_t words[LENGTH_OF(board->words)];
    for (size_t index = 0; index < LENGTH_OF(words); index++)
        words[index] = atomic_load_explicit(&board->words[index], memory_order_acquire);
    memcpy(wait, words, sizeof words);
    wait->activity = phrase_printable(wait->activity.text, sizeof wait->activity.text);
    wait->place = phrase_printable(wait->place.text, sizeof wait->place.text);
    return wait->seconds > 0;
}
