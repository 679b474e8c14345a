/* Small kernels for the runtime's tests. Each function launches one and returns the launch's error. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* to[i] = from[i] + addend */
cudaError_t launch_add(uint32_t *to, const uint32_t *from, uint32_t addend, unsigned count,
                       cudaStream_t stream);
extern const void *const add_kernel;

/* Sets *flag to `value`, unless it is NULL, and then spins until *awaited is at least that. */
cudaError_t launch_signal_and_wait(uint32_t *flag, const uint32_t *awaited, uint32_t value,
                                   cudaStream_t stream);

/* For each round from 1: waits until *theirs reaches it (or the one before, if `leads`), then sets *mine. */
cudaError_t launch_ping_pong(uint32_t *mine, const uint32_t *theirs, uint32_t rounds, int leads,
                             cudaStream_t stream);

/* Two blocks that set a flag each and wait for the other's. */
cudaError_t launch_block_barrier(uint32_t flags[2]);

/* Stores 1 in words[0] and, with no fence, in words[1]. Then waits for words[2]. */
cudaError_t launch_unfenced_message(uint32_t words[3]);

/* The first fills `data` with `value`, and after a system fence stores it in both flags. The second waits
 * for one flag, and then copies the data. */
enum {
    MESSAGE_WORDS = 64
};
cudaError_t launch_fenced_message(uint32_t *data, uint32_t *adjacent_flag, uint32_t *flag, uint32_t value);
cudaError_t launch_receive(uint32_t *to, const uint32_t *data, const uint32_t *flag, uint32_t value);

/* Stores 7 in *word, and what it then reads there in *found. */
cudaError_t launch_write_and_read(uint32_t *word, uint32_t *found);

cudaError_t launch_atomic_increment(uint32_t *counter);

/* Adds a __device__ variable, which starts as 41, to *total. */
cudaError_t launch_add_variable(uint32_t *total);
extern const void *const variable_symbol;

#ifdef __cplusplus
}
#endif
