/*
 * Makes a call as one rank, on host or GPU buffers, and checks every byte: the output against the reference,
 * and that the input, the gaps and the guards are unchanged. A wrong answer fails the rank.
 */
#pragma once

#include "support/buffer.h"
#include "support/call.h"

/* All of the steps below, in turn. Every rank gives the same call. */
void check_call(const struct rank *rank, struct call call);

/* The steps apart, for groups, graphs and calls in flight together. */
struct trial;

struct trial *trial_prepare(const struct rank *rank, struct call call);
/* Uploads other data into the same buffers, with the same counts. */
void trial_refill(struct trial *trial, uint64_t seed);
shmccl_status trial_issue(struct trial *trial, shmccl_stream stream);
/* For a test that makes the call itself. */
struct call_arguments trial_arguments(const struct trial *trial, shmccl_stream stream);
/* Synchronises the stream first, unless it is SHMCCL_HOST. */
void trial_verify(struct trial *trial, shmccl_stream stream);
void trial_free(struct trial *trial);
