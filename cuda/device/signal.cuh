/*
 * Counters in shared memory, as a kernel uses them.
 *
 * To publish data: all threads write it, the block passes a barrier, and one thread releases the counter.
 * To take it: one thread acquires the counter, the block passes a barrier, and all read. A slot is handed
 * back the same way.
 */
#pragma once

#include "cuda/device/kernels.h"

#include <cuda/atomic>

constexpr uint32_t WARP_THREADS = 32;
constexpr uint32_t WHOLE_WARP = 0xffffffff;

using system_word = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;

static __device__ inline uint64_t load_relaxed(uint64_t *word)
{
    return system_word(*word).load(cuda::memory_order_relaxed);
}

static __device__ inline uint64_t load_acquire(uint64_t *word)
{
    return system_word(*word).load(cuda::memory_order_acquire);
}

static __device__ inline void store_relaxed(uint64_t *word, uint64_t value)
{
    system_word(*word).store(value, cuda::memory_order_relaxed);
}

static __device__ inline void store_release(uint64_t *word, uint64_t value)
{
    system_word(*word).store(value, cuda::memory_order_release);
}

/* Makes this thread's later relaxed stores releases, for the cost of one. */
static __device__ inline void fence_release()
{
    cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
}

static __device__ inline uint64_t load_stop(const kernel_rank &self)
{
    return load_relaxed(lane_counter(self.lane, self.rank, STREAM_STOP));
}

/* For the whole block, before it writes anything that a peer could see. */
static __device__ inline bool has_given_up(const kernel_rank &self)
{
    return __syncthreads_or(load_relaxed(&self.state->has_given_up) != 0);
}

/* For one thread of a block that has seen the communicator fail. Its stream cannot go on until it returns. */
static __device__ inline void give_up(const kernel_rank &self, bool holds)
{
    constexpr unsigned HOLD_NAP_NANOSECONDS = 100000;
    store_relaxed(&self.state->has_given_up, 1);
    if (load_stop(self) == STOP_RELEASE)
        return;
    store_relaxed(lane_counter(self.lane, self.rank, STREAM_HELD), HELD_MARK);
    while (holds && load_stop(self) != STOP_RELEASE)
        __nanosleep(HOLD_NAP_NANOSECONDS);
}

/* One thread's wait. Each poll crosses the link, so only a long wait reads the stop word, and it naps. */
class Spin
{
  public:
    __device__ explicit Spin(const kernel_rank &self) : stop(lane_counter(self.lane, self.rank, STREAM_STOP))
    {
    }

    /* To be asked after each poll that failed. False once the communicator has failed. */
    __device__ bool goes_on()
    {
        if (++polls < EAGER_POLLS)
            return true;
        __nanosleep(NAP_NANOSECONDS);
        return polls % POLLS_PER_STOP_CHECK != 0 || load_relaxed(stop) == STOP_NONE;
    }

  private:
    static constexpr unsigned EAGER_POLLS = 64;
    static constexpr unsigned POLLS_PER_STOP_CHECK = 8;
    static constexpr unsigned NAP_NANOSECONDS = 500;

    uint64_t *stop;
    unsigned polls = 0;
};

/* `seen` is the value that this thread last acquired. False if the communicator failed instead. */
static __device__ inline bool await_counter(const kernel_rank &self, uint64_t *counter, uint64_t target,
                                            uint64_t &seen)
{
    for (Spin spin(self); !counter_reached(seen, target);) {
        seen = load_acquire(counter);
        if (!counter_reached(seen, target) && !spin.goes_on())
            return false;
    }
    return true;
}

/* This block's flag, among the P2P flags of one writer and one reader. */
static __device__ inline uint64_t *flag_of_block(char *flags)
{
    return reinterpret_cast<uint64_t *>(flags + blockIdx.x * LINE_BYTES);
}

/*
 * After the writer's counter has reached `target`. A flag stands still while calls take other routes, so an
 * old value could pass for one after the wrap; a new one is at most a few calls ahead. False if the
 * communicator failed, or `poll_limit` polls were not enough.
 */
static __device__ inline bool await_flag(const kernel_rank &self, char *flags, uint64_t target,
                                         uint64_t poll_limit)
{
    for (Spin spin(self); load_acquire(flag_of_block(flags)) - target >= 4 * CALL_POSITIONS;)
        if (!spin.goes_on() || --poll_limit == 0)
            return false;
    return true;
}
