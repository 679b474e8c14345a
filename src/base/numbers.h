/* Small integer helpers, for C and for kernels. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define HOST_DEVICE static inline __host__ __device__
#else
#define HOST_DEVICE static inline
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))

#define CPU_LINE_BYTES 64
/* Two cache lines, since CPUs prefetch them in pairs; also one line of a GPU. */
#define LINE_BYTES 128

HOST_DEVICE uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

HOST_DEVICE uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

HOST_DEVICE uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

HOST_DEVICE uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

HOST_DEVICE uint64_t round_down(uint64_t value, uint64_t multiple)
{
    return value - value % multiple;
}

HOST_DEVICE bool overlap(uintptr_t a, size_t a_bytes, uintptr_t b, size_t b_bytes)
{
    return a_bytes > 0 && b_bytes > 0 && a < b + b_bytes && b < a + a_bytes;
}

/* Counters are compared by difference, so they may wrap. */
HOST_DEVICE bool counter_reached(uint64_t counter, uint64_t target)
{
    return (int64_t)(counter - target) >= 0;
}

HOST_DEVICE uint64_t rank_bit(int rank)
{
    return (uint64_t)1 << rank;
}

HOST_DEVICE uint64_t all_ranks(int size)
{
    return size >= 64 ? UINT64_MAX : rank_bit(size) - 1;
}
