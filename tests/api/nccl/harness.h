/* Runs ranks that use the NCCL API. This compiles with our nccl.h and with NVIDIA's. */
#pragma once

#include "base/numbers.h"
#include "support/box.h"
#include "support/trial.h"

#include <nccl.h>

/* Runs the ranks on GPUs, each with the same new id and no communicator. They never wait on the host. */
const struct outcome *nccl_ranks_run(struct team team, rank_function *body);
const struct outcome *nccl_ranks_try(struct team team, rank_function *body);
ncclUniqueId nccl_id(const struct rank *rank);
ncclComm_t nccl_join(const struct rank *rank);

/* Makes a trial's call through NCCL. Its type must be one that NCCL has. */
ncclResult_t nccl_issue(const struct trial *trial, struct call call, ncclComm_t comm, cudaStream_t stream);
void nccl_verify(struct trial *trial, cudaStream_t stream);
/* Prepares, issues and verifies. `rank` has this communicator's index and size. */
void nccl_check_call(const struct rank *rank, struct call call, ncclComm_t comm);

/* Polls until the asynchronous state is no longer `state`, and returns it. */
ncclResult_t nccl_await_change(ncclComm_t comm, ncclResult_t state);

#define SOME_SUM ((struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 77})

void check_result(const char *file, int line, const char *call, ncclResult_t result, ncclResult_t expected,
                  const char *words);

#define CHECK_NCCL(call) check_result(__FILE__, __LINE__, #call, call, ncclSuccess, "")
/* The call gives this result, and ncclGetLastError contains these words. */
#define CHECK_RESULT(call, expected, words) check_result(__FILE__, __LINE__, #call, call, expected, words)
