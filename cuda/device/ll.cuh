/* The LL all-reduce of one block. kernels.h describes its words. */
#pragma once

#include "cuda/device/headers.cuh"
#include "cuda/device/transfer.cuh"

static __device__ uint64_t *ll_row(const kernel_rank &self, int rank, uint64_t count)
{
    return reinterpret_cast<uint64_t *>(self.ll_words + rank * LL_RANK_BYTES) + count % 2 * LL_ROW_WORDS;
}

/* Two words in one access. They may arrive apart, but each arrives whole. */
static __device__ void store_pair(uint64_t *words, uint32_t first, uint32_t second, uint64_t count)
{
    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(words), "l"(count << 32 | first),
                 "l"(count << 32 | second)
                 : "memory");
}

static __device__ bool load_pair(const uint64_t *words, uint64_t count, uint2 &data)
{
    uint64_t first;
    uint64_t second;
    asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(words) : "memory");
    data = {static_cast<uint32_t>(first), static_cast<uint32_t>(second)};
    return first >> 32 == static_cast<uint32_t>(count) && second >> 32 == static_cast<uint32_t>(count);
}

static __device__ void post_words(const kernel_call &call, uint64_t count)
{
    uint64_t *row = ll_row(call.self, call.self.rank, count);
    StridedAccess<1> access = {threadIdx.x * PACK_BYTES, blockDim.x * PACK_BYTES,
                               static_cast<uint32_t>(call.chunking.longest)};
    for (; access.first < access.end; access.first += access.stride) {
        Pack pack = {};
        access.load(call.input, &pack);
        store_pair(row + access.first / 4, pack.words[0], pack.words[1], count);
        store_pair(row + access.first / 4 + 2, pack.words[2], pack.words[3], count);
    }
    uint32_t scrubbed = count / 2 % (LL_ROW_WORDS / 2) * 2;
    if (threadIdx.x == 0 && scrubbed >= call.chunking.chunk / 4)
        store_pair(row + scrubbed, 0, 0, count);
}

/* Fetches all peers' words at once into `staged`. Meanwhile the first warp is free to match the headers. */
static __device__ bool fetch_words(const kernel_call &call, uint64_t count, uint2 *staged)
{
    uint32_t pairs = call.chunking.chunk / sizeof(uint2);
    if (threadIdx.x < WARP_THREADS)
        return true;
    for (uint32_t item = threadIdx.x - WARP_THREADS; item < (call.self.size - 1) * pairs;
         item += blockDim.x - WARP_THREADS) {
        int peer = item / pairs;
        const uint64_t *words = ll_row(call.self, peer + (peer >= call.self.rank), count) + item % pairs * 2;
        uint2 data;
        for (Spin spin(call.self); !load_pair(words, count, data);)
            if (!spin.goes_on())
                return false;
        staged[item] = data;
    }
    return true;
}

static __device__ void describe_ll(const kernel_call &call, uint64_t sequence, const char *staged,
                                   Transfer &transfer)
{
    int rank = threadIdx.x;
    if (rank >= call.self.size)
        return;
    bool is_own = rank == call.self.rank;
    transfer.set_source(rank,
                        is_own ? call.input : staged + (rank - (rank > call.self.rank)) * call.chunking.chunk,
                        is_own ? OPERAND_INPUT : OPERAND_SLOT, rank);
    if (call.op == OP_SCALED_SUM)
        transfer.factors[rank].bits = read_factor(call.self, rank, sequence);
    if (rank > 0)
        return;
    transfer.set_output(call.output, call.self.size);
    transfer.bytes = call.chunking.longest;
    transfer.arithmetic = {call.dtype, call.op, true, static_cast<uint8_t>(call.self.size)};
}
