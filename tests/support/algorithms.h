/* The algorithms that host and GPU buffers both have for all-reduce, from the library's table of recipes. */
#pragma once

#include <stdbool.h>

int algorithm_count(void);
const char *algorithm_name(int index);
bool algorithm_keeps_rank_order(int index);
