/* Events. A wait binds to the record that is the latest when the wait is submitted. */
#pragma once

#include <stddef.h>

void events_destroy_on(int gpu);
size_t events_count(void);
