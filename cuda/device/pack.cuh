/* Sixteen bytes in registers, and their loads and stores at any alignment. */
#pragma once

#include <stdint.h>
#include <string.h>

constexpr uint32_t PACK_BYTES = 16;

struct alignas(PACK_BYTES) Pack {
    uint32_t words[4];
};

template <typename Unit> static __device__ __forceinline__ Pack load_by(const char *from)
{
    Unit units[PACK_BYTES / sizeof(Unit)];
#pragma unroll
    for (uint32_t index = 0; index < PACK_BYTES / sizeof(Unit); index++)
        units[index] = reinterpret_cast<const Unit *>(from)[index];
    Pack pack;
    memcpy(&pack, units, PACK_BYTES);
    return pack;
}

template <typename Unit> static __device__ __forceinline__ void store_by(char *to, const Pack &pack)
{
    Unit units[PACK_BYTES / sizeof(Unit)];
    memcpy(units, &pack, PACK_BYTES);
#pragma unroll
    for (uint32_t index = 0; index < PACK_BYTES / sizeof(Unit); index++)
        reinterpret_cast<Unit *>(to)[index] = units[index];
}

/* Calls `use` with a value of the widest type that `address` is aligned for. */
template <typename Use> static __device__ __forceinline__ void with_widest_unit(const char *address, Use use)
{
    uintptr_t bits = reinterpret_cast<uintptr_t>(address);
    if (bits % 16 == 0)
        use(uint4{});
    else if (bits % 8 == 0)
        use(uint2{});
    else if (bits % 4 == 0)
        use(uint32_t{});
    else if (bits % 2 == 0)
        use(uint16_t{});
    else
        use(uint8_t{});
}

/* For the last bytes of a buffer. Shifts keep the pack in registers, where an index would not. */
static __device__ inline Pack load_tail(const char *from, uint32_t bytes)
{
    uint64_t halves[2] = {0, 0};
#pragma unroll 1
    for (uint32_t index = bytes; index-- > 0;) {
        halves[1] = halves[1] << 8 | halves[0] >> 56;
        halves[0] = halves[0] << 8 | static_cast<uint8_t>(from[index]);
    }
    Pack pack;
    memcpy(&pack, halves, PACK_BYTES);
    return pack;
}

static __device__ inline void store_tail(char *to, const Pack &pack, uint32_t bytes)
{
    uint64_t halves[2];
    memcpy(halves, &pack, PACK_BYTES);
#pragma unroll 1
    for (uint32_t index = 0; index < bytes; index++) {
        to[index] = static_cast<char>(halves[0]);
        halves[0] = halves[0] >> 8 | halves[1] << 56;
        halves[1] >>= 8;
    }
}

/* The packs that one thread has in flight: those at `first`, `first + stride`... that begin before `end`. */
template <int Count> struct StridedAccess {
    uint32_t first;
    uint32_t stride;
    uint32_t end;

    /* Packs beyond the end are left as they were. */
    __device__ __forceinline__ void load(const char *from, Pack *packs) const
    {
        with_widest_unit(from, [&](auto unit) {
            each_whole([&](int index, uint32_t at) { packs[index] = load_by<decltype(unit)>(from + at); });
        });
        the_tail([&](int index, uint32_t at) { packs[index] = load_tail(from + at, end - at); });
    }

    __device__ __forceinline__ void store(char *to, const Pack *packs) const
    {
        with_widest_unit(to, [&](auto unit) {
            each_whole([&](int index, uint32_t at) { store_by<decltype(unit)>(to + at, packs[index]); });
        });
        the_tail([&](int index, uint32_t at) { store_tail(to + at, packs[index], end - at); });
    }

    /* For the library's own slots, which have room for a whole last pack. */
    __device__ __forceinline__ StridedAccess padded(bool is_slot) const
    {
        return {first, stride, is_slot ? (end + PACK_BYTES - 1) / PACK_BYTES * PACK_BYTES : end};
    }

  private:
    template <typename Use> __device__ __forceinline__ void each_whole(Use use) const
    {
#pragma unroll
        for (int index = 0; index < Count; index++)
            if (first + index * stride + PACK_BYTES <= end)
                use(index, first + index * stride);
    }

    template <typename Use> __device__ __forceinline__ void the_tail(Use use) const
    {
        if (end % PACK_BYTES == 0)
            return;
#pragma unroll
        for (int index = 0; index < Count; index++)
            if (first + index * stride == end - end % PACK_BYTES)
                use(index, first + index * stride);
    }
};
