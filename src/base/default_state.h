/*
 * A program may set a locale in which "i" is not the small "I" or 0.5 is "0,5", and may round otherwise than
 * to nearest, flush tiny numbers to zero, or trap on NaN. Code that could notice runs through this.
 */
#pragma once

#include <stdarg.h>
#include <stddef.h>

/*
 * Calls `function` in the C locale and the default floating-point environment, and then gives the thread its
 * own back. Threads that it starts inherit that environment. It is too slow for the data path.
 */
void default_state_run(void (*function)(void *argument), void *argument);
/* vsnprintf, run in that way. */
int default_state_format(char *buffer, size_t capacity, const char *format, va_list arguments);
