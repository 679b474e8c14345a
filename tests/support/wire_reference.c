#include "support/wire_reference.h"

#include <math.h>

/* MurmurHash3's finaliser. */
static uint32_t mix(uint64_t number)
{
    static const uint64_t multipliers[] = {0x85ebca6b, 0xc2b2ae35, 1};
    static const int shifts[] = {16, 13, 16};
    for (int round = 0; round < 3; round++) {
        number %= UINT64_C(1) << 32;
        number = (number ^ number >> shifts[round]) * multipliers[round];
    }
    return (uint32_t)number;
}

static double noise(struct wire wire, shmccl_dtype dtype, int rank, size_t first, int index)
{
    int lane = dtype == SHMCCL_FLOAT32 ? index : index / 2 + index % 2 * WIRE_BLOCK / 2;
    uint32_t bits = mix(mix((uint64_t)mix(wire.sequence) + rank) + first + lane);
    return (floor(bits / 65536.0) + 0.5) / 65536 - 0.5;
}

static double scale_of(const double *values)
{
    double largest = 0x1p-126;
    for (int index = 0; index < WIRE_BLOCK; index++)
        if (isfinite(values[index]))
            largest = fmax(largest, fabs(values[index]));
    double last_place = ldexp(1, ilogb(largest) - 7);
    return fmin(ceil(largest / last_place) * last_place, 0x1.fep127);
}

/* Each cast is a rounding that the library makes too. */
void wire_round_trip(struct wire wire, shmccl_dtype dtype, int rank, size_t first, double values[WIRE_BLOCK])
{
    double scale = scale_of(values);
    for (int index = 0; index < WIRE_BLOCK; index++) {
        double steps = (float)((double)(float)(values[index] * (float)(1 / scale)) * wire.steps);
        if (wire.steps == 7)
            steps = (float)(steps + noise(wire, dtype, rank, first, index));
        steps = fmax(-wire.steps, fmin(wire.steps, nearbyint(steps))) + 0.0;
        values[index] =
            isfinite(values[index]) ? (float)((float)(steps * (float)(1.0 / wire.steps)) * scale) : NAN;
    }
}
