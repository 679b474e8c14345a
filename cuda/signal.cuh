/*
 * Counters in shared memory, as a kernel uses them.
 *
 * To publish data: all threads write it, the block meets at a barrier, and one thread releases the counter.
 * To take it: one thread acquires the counter, the block meets, and all read. A slot is handed back the same
 * way.
 */
#ifndef SHMCCL_CUDA_SIGNAL_CUH
#define SHMCCL_CUDA_SIGNAL_CUH

#include "cuda/kernels.h"

#include <cuda/atomic>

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

/* One thread's wait. Every look crosses the link, so a long wait slows down, and only then reads the stop
 * word. */
class Spin
{
  public:
    __device__ explicit Spin(const kernel_rank &self) : stop(lane_counter(self.lane, self.rank, STREAM_STOP))
    {
    }

    /* To be asked after each look that failed. False once the communicator has failed. */
    __device__ bool goes_on()
    {
        if (++looks < EAGER_LOOKS)
            return true;
        __nanosleep(NAP_NANOSECONDS);
        return looks % LOOKS_PER_STOP_CHECK != 0 || load_relaxed(stop) == 0;
    }

  private:
    static constexpr unsigned EAGER_LOOKS = 64;
    static constexpr unsigned LOOKS_PER_STOP_CHECK = 8;
    static constexpr unsigned NAP_NANOSECONDS = 500;

    uint64_t *stop;
    unsigned looks = 0;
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

#endif
