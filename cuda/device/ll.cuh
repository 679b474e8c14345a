/*
 * An LL call; kernels.h describes its words. The first warp of block 0 has the header. Every other thread has
 * 8 bytes of each shard, so a warp's accesses are contiguous, and it polls all its sources at once.
 */
#pragma once

#include "cuda/device/headers.cuh"
#include "cuda/device/transfer.cuh"

constexpr uint32_t LL_THREAD_BYTES = sizeof(uint2);
constexpr int LL_PEERS_AT_ONCE = 7;

static __device__ uint64_t *ll_row(const kernel_rank &self, int rank, uint64_t count)
{
    return reinterpret_cast<uint64_t *>(self.ll_words + rank * LL_RANK_BYTES) + count % 2 * LL_ROW_WORDS;
}

/* Two words in one access. They may arrive apart, but each arrives whole. */
static __device__ void store_pair(uint64_t *words, uint2 data, uint64_t count)
{
    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(words), "l"(count << 32 | data.x),
                 "l"(count << 32 | data.y)
                 : "memory");
}

static __device__ __forceinline__ void load_pair(const uint64_t *words, ulonglong2 &pair)
{
    asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pair.x), "=l"(pair.y)
                 : "l"(words)
                 : "memory");
}

static __device__ __forceinline__ bool has_flags(const ulonglong2 &pair, uint32_t count)
{
    return pair.x >> 32 == count && pair.y >> 32 == count;
}

static __device__ __forceinline__ uint2 data_of(const ulonglong2 &pair)
{
    return {static_cast<uint32_t>(pair.x), static_cast<uint32_t>(pair.y)};
}

/* Up to 8 bytes of a caller's buffer, at any alignment. */
static __device__ uint2 load_own(const char *from, uint32_t bytes)
{
    if (bytes >= sizeof(uint2) && reinterpret_cast<uintptr_t>(from) % sizeof(uint2) == 0)
        return *reinterpret_cast<const uint2 *>(from);
    Pack pack = load_tail(from, min(bytes, LL_THREAD_BYTES));
    return {pack.words[0], pack.words[1]};
}

static __device__ void store_own(char *to, uint2 data, uint32_t bytes)
{
    if (bytes >= sizeof(uint2) && reinterpret_cast<uintptr_t>(to) % sizeof(uint2) == 0)
        *reinterpret_cast<uint2 *>(to) = data;
    else
        store_tail(to, {{data.x, data.y}}, min(bytes, LL_THREAD_BYTES));
}

/* Where the words for `offset` of this shard of an input lie in its row. */
static __device__ uint32_t word_of(const kernel_ll &call, int shard, uint32_t offset)
{
    return (shard * static_cast<uint32_t>(round_up(call.bytes, LL_THREAD_BYTES)) + offset) / sizeof(uint32_t);
}

static __device__ void post_data(const kernel_ll &call, uint64_t count, uint32_t offset)
{
    const kernel_rank &self = call.header.self;
    for (int shard = 0; call.input && shard < call.input_shards; shard++)
        store_pair(ll_row(self, self.rank, count) + word_of(call, shard, offset),
                   load_own(call.input + shard * call.bytes + offset, call.bytes - offset), count);
}

/* For one thread of block 0, or of each block in a scaled sum, since block b waits only for blocks b. */
static __device__ void post_factor_and_scrub(const kernel_ll &call, uint64_t count)
{
    uint64_t *row = ll_row(call.header.self, call.header.self.rank, count);
    uint64_t bits = own_factor(call.header);
    store_pair(row + LL_DATA_WORDS, {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)}, count);
    uint32_t scrubbed = count / 2 % (LL_DATA_WORDS / 2) * 2;
    if (!call.input || scrubbed >= word_of(call, call.input_shards, 0))
        store_pair(row + scrubbed, {0, 0}, count);
}

/*
 * For the whole block, each thread with a mask of what it lacks, which `poll` reduces. In a long wait only
 * the first warp polls until it has all, so that a late peer does not keep the link busy.
 */
template <typename Poll>
static __device__ __forceinline__ bool poll_in_block(const kernel_rank &self, uint32_t lacking, Poll poll)
{
    constexpr uint32_t TURNS_OF_ALL = 64;
    bool is_first_warp = threadIdx.x < WARP_THREADS;
    bool is_resting = false;
    Spin spin(self);
    for (uint32_t turn = 0;; turn += turn < TURNS_OF_ALL) {
        if (!is_resting)
            lacking = poll(lacking);
        if (!__syncthreads_or(lacking != 0))
            return true;
        if (!__syncthreads_and(threadIdx.x > 0 || spin.goes_on()))
            return false;
        is_resting =
            turn == TURNS_OF_ALL && __syncthreads_or(is_first_warp && lacking != 0) && !is_first_warp;
    }
}

/* The general form's stand-in for FloatSum. Only its first pack has data. */
class AnyReduction
{
  public:
    __device__ __forceinline__ void add(arithmetic how, uint2 data, const factor &scale, bool is_first)
    {
        Tile next = {{{{data.x, data.y}}}};
        accumulate(how, total, next, scale, is_first);
    }

    __device__ __forceinline__ uint2 result(arithmetic how)
    {
        finish(how, total);
        return {total.packs[0].words[0], total.packs[0].words[1]};
    }

  private:
    Tile total = {};
};

class LeanReduction
{
  public:
    __device__ __forceinline__ void add(arithmetic how, uint2 data, const factor &, bool is_first)
    {
        sum.add(how.dtype, {data.x, data.y, 0, 0}, is_first);
    }

    __device__ __forceinline__ uint2 result(arithmetic how)
    {
        uint4 pack = sum.finish(how);
        return {pack.x, pack.y};
    }

  private:
    FloatSum<2> sum;
};

/* For the whole block, in a scaled sum. */
static __device__ bool fetch_factors(const kernel_rank &self, uint64_t count, factor *factors)
{
    int rank = threadIdx.x;
    return poll_in_block(self, rank < self.size, [&](uint32_t lacking) {
        ulonglong2 pair = {};
        if (!lacking)
            return false;
        load_pair(ll_row(self, rank, count) + LL_DATA_WORDS, pair);
        factors[rank].bits = pair.y << 32 | static_cast<uint32_t>(pair.x);
        return !has_flags(pair, count);
    });
}

/* A thread's place in shared memory for its 8 bytes from each rank. */
static __device__ uint2 &fetched(int rank)
{
    extern __shared__ uint2 rows[];
    return rows[rank * blockDim.x + threadIdx.x];
}

/* The peers are the ranks but this one, numbered without a gap. */
static __device__ int rank_of_peer(int peer, int self)
{
    return peer + (peer >= self);
}

/* One trip for each LL_PEERS_AT_ONCE peers. `lacking` has a bit for each, and `words` are rank 0's. */
static __device__ __forceinline__ uint32_t poll_peers(const uint64_t *words, int self, uint32_t count,
                                                      uint32_t lacking)
{
    for (int first = 0; lacking >> first; first += LL_PEERS_AT_ONCE) {
        ulonglong2 pairs[LL_PEERS_AT_ONCE] = {};
        uint32_t wanted = lacking >> first;
#pragma unroll
        for (int index = 0; index < LL_PEERS_AT_ONCE; index++)
            if (wanted >> index & 1)
                load_pair(words + rank_of_peer(first + index, self) * (LL_RANK_BYTES / sizeof *words),
                          pairs[index]);
#pragma unroll
        for (int index = 0; index < LL_PEERS_AT_ONCE; index++) {
            if (!(wanted >> index & 1) || !has_flags(pairs[index], count))
                continue;
            fetched(rank_of_peer(first + index, self)) = data_of(pairs[index]);
            lacking ^= 1U << (first + index);
        }
    }
    return lacking;
}

/* For the whole block: fetches the peers' data, and matches the headers in the same trip. */
static __device__ __forceinline__ bool fetch(const kernel_ll &call, uint32_t count, uint32_t offset)
{
    const kernel_rank &self = call.header.self;
    int thread = threadIdx.x;
    bool has_header = blockIdx.x == 0 && thread < self.size && thread != self.rank;
    uint32_t below = (1U << self.rank) - 1;
    uint32_t peers = offset < call.bytes ? (call.sources & below) | (call.sources >> 1 & ~below) : 0;
    const uint64_t *words =
        ll_row(self, 0, count) + word_of(call, call.input_shards > 1 ? self.rank : 0, offset);
    return poll_in_block(self, has_header ? 1 : peers, [&](uint32_t lacking) -> uint32_t {
        uint64_t checksum;
        if (has_header)
            return lacking && !poll_header(call.header, thread, self.state->sequence + 1, checksum);
        return poll_peers(words, self.rank, count, lacking);
    });
}

template <bool IsLean>
static __device__ __forceinline__ void write_output(const kernel_ll &call, const factor *factors,
                                                    uint32_t offset)
{
    const kernel_rank &self = call.header.self;
    const arithmetic how = {call.header.dtype, call.header.op, call.header.reduces,
                            static_cast<uint8_t>(self.size)};
    uint32_t left = call.bytes - offset;
    if (call.sources >> self.rank & 1)
        fetched(self.rank) =
            load_own(call.input + (call.input_shards > 1 ? self.rank * call.bytes : 0) + offset, left);
    cuda::std::conditional_t<IsLean, LeanReduction, AnyReduction> reduction;
#pragma unroll 1
    for (int rank = 0; rank < self.size; rank++) {
        if (how.reduces)
            reduction.add(how, fetched(rank), factors[rank], rank == 0);
        else if (call.sources >> rank & 1)
            store_own(call.output + (call.output_per_rank ? rank * call.bytes : 0) + offset, fetched(rank),
                      left);
    }
    if (how.reduces)
        store_own(call.output + offset, reduction.result(how), left);
}

/* False, at least for thread 0, if the communicator has failed. */
template <bool IsLean> static __device__ __forceinline__ bool run_ll(const kernel_ll &call)
{
    const kernel_rank &self = call.header.self;
    uint32_t count = self.state->ll_count;
    uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t offset = thread < WARP_THREADS ? call.bytes : (thread - WARP_THREADS) * LL_THREAD_BYTES;
    if (call.header.begins && offset < call.bytes)
        post_data(call, count, offset);
    if (call.header.begins && thread == 0)
        publish_header(call.header, self.state->sequence + 1);
    if (call.header.begins && (!IsLean && call.header.op == OP_SCALED_SUM ? threadIdx.x : thread) == 0)
        post_factor_and_scrub(call, count);
    if (!call.header.ends)
        return true;
    __shared__ factor factors[GPU_RANKS];
    if ((!IsLean && call.header.op == OP_SCALED_SUM && !fetch_factors(self, count, factors)) ||
        !fetch(call, count, offset))
        return false;
    if (offset < call.bytes && call.sources)
        write_output<IsLean>(call, factors, offset);
    /* The stop word is read after the headers, for the reason that match_headers gives. */
    if (thread == 0 && load_stop(self) != STOP_NONE)
        return false;
    if (threadIdx.x == 0 && end_block(self, self.state->sequence + 1))
        self.state->ll_count++;
    return true;
}
