/* Captures a rank's calls in CUDA graphs. */
#pragma once

#include "support/trial.h"

#include <cuda_runtime_api.h>

/* Ends the capture on the rank's stream. */
cudaGraphExec_t capture_end(struct rank *rank);

/* One graph of the trials' calls, in order, on the rank's stream. */
cudaGraphExec_t capture_trials(struct rank *rank, struct trial **trials, int count);

/* Captures the call, and replays it several times with new data and with eager calls between. */
void check_replays(struct rank *rank, struct call call);

/* The refusal must leave both the capture and the communicator as they were. */
void check_capture_is_refused(struct rank *rank);
