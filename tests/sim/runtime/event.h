/* Events. A wait binds to the record that is the latest when the wait is submitted. */
#ifndef SIM_EVENT_H
#define SIM_EVENT_H

#include <stddef.h>

void events_destroy_on(int gpu);
size_t events_count(void);

#endif
