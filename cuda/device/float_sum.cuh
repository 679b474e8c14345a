/* The sum or average of one pack of float32, float16 or bfloat16, with the bits of arithmetic.cuh. */
#pragma once

#include "base/types.h"
#include "cuda/device/kernels.h"

#include <cuda_fp16.h>

static inline bool is_float_sum(uint8_t dtype, uint8_t op)
{
    return (dtype == SHMCCL_FLOAT32 || dtype == SHMCCL_FLOAT16 || dtype == SHMCCL_BFLOAT16) &&
           (op == SHMCCL_SUM || op == SHMCCL_AVG);
}

/* Of the first WORDS words of each pack. */
template <int WORDS> class FloatSum
{
  public:
    __device__ __forceinline__ void add(uint8_t dtype, uint4 pack, bool is_first)
    {
        const uint32_t words[] = {pack.x, pack.y, pack.z, pack.w};
        if (dtype == SHMCCL_FLOAT32)
            each_word([&](int word) { take(low[word], __uint_as_float(words[word]), is_first); });
        else if (dtype == SHMCCL_BFLOAT16)
            add_halves(words, is_first, [](uint16_t half) { return __uint_as_float(bfloat16_widen(half)); });
        else
            add_halves(words, is_first, [](uint16_t half) { return __half2float(__ushort_as_half(half)); });
    }

    __device__ __forceinline__ uint4 finish(arithmetic how)
    {
        if (how.op == SHMCCL_AVG && how.divisor > 1)
            divide(static_cast<float>(how.divisor), how.dtype == SHMCCL_FLOAT32 ? WORDS : 2 * WORDS);
        uint32_t words[4] = {};
        if (how.dtype == SHMCCL_FLOAT32)
            each_word([&](int word) { words[word] = __float_as_uint(low[word]); });
        else if (how.dtype == SHMCCL_BFLOAT16)
            narrow_halves(words, [](float sum) { return bfloat16_narrow(__float_as_uint(sum)); });
        else
            narrow_halves(words, [](float sum) { return __half_as_ushort(__float2half_rn(sum)); });
        return {words[0], words[1], words[2], words[3]};
    }

  private:
    /* For each word, the sum of its float32 or of its low half, and that of its high half. */
    float low[WORDS] = {};
    float high[WORDS] = {};

    template <typename Use> static __device__ __forceinline__ void each_word(Use use)
    {
#pragma unroll
        for (int word = 0; word < WORDS; word++)
            use(word);
    }

    static __device__ __forceinline__ void take(float &sum, float value, bool is_first)
    {
        sum = is_first ? value : sum + value;
    }

    template <typename Widen>
    __device__ __forceinline__ void add_halves(const uint32_t *words, bool is_first, Widen widen)
    {
        each_word([&](int word) {
            take(low[word], widen(static_cast<uint16_t>(words[word])), is_first);
            take(high[word], widen(static_cast<uint16_t>(words[word] >> 16)), is_first);
        });
    }

    template <typename Narrow>
    __device__ __forceinline__ void narrow_halves(uint32_t *words, Narrow narrow) const
    {
        each_word([&](int word) { words[word] = narrow(low[word]) | uint32_t{narrow(high[word])} << 16; });
    }

    /* A division is long, so one serves the first `count` sums while all rotate past it. */
    __device__ __forceinline__ void divide(float divisor, int count)
    {
#pragma unroll 1
        for (int turn = 0; turn < 2 * WORDS; turn++) {
            float quotient = turn < count ? low[0] / divisor : 0;
            each_word([&](int word) { low[word] = word < WORDS - 1 ? low[(word + 1) % WORDS] : high[0]; });
            each_word([&](int word) { high[word] = word < WORDS - 1 ? high[(word + 1) % WORDS] : quotient; });
        }
    }
};
