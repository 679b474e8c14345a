/* How a runtime call adds work to a stream: it goes to the engine, or into the stream's capture. */
#pragma once

#include "runtime/stream.h"

/* stream_find for a call that adds work or waits, which a capture can forbid. */
cudaError_t stream_use(cudaStream_t handle, stream **found);

/* Adds an operation to a stream or to its capture, and takes over the caller's reference. It drops the lock
 * while the stream is full. The second form also waits for the operation, unless it is captured. */
cudaError_t stream_submit(stream *self, operation *work);
cudaError_t stream_submit_and_wait(stream *self, operation *work);
