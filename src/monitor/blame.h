/* Says which ranks hold up a wait, and what they are doing instead. */
#pragma once

#include "monitor/team.h"

/* `missing` and `unfinished` are as for stall_look. Returns the ranks that it names, but for absent ones. */
uint64_t blame_ranks(const struct team *team, uint64_t stopped, uint64_t missing, uint64_t unfinished,
                     struct text *text);
/* Adds what `shmccl status` would show of the stragglers, and of the `blamed` who wait for them in turn. */
void blame_add_statuses(const struct team *team, uint64_t stopped, uint64_t blamed, struct text *text);
