#pragma once

#include <time.h>

/* Seconds on the monotonic clock. */
static inline double clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline struct timespec clock_timespec(double seconds)
{
    time_t whole = (time_t)seconds;
    return (struct timespec){.tv_sec = whole, .tv_nsec = (long)((seconds - (double)whole) * 1e9)};
}

/* A signal may cut it short. */
static inline void clock_sleep(double seconds)
{
    struct timespec span = clock_timespec(seconds);
    nanosleep(&span, NULL);
}
