/* Orders a communicator's stream calls, whatever their streams, with an event after each call. */
#pragma once

#include "cuda/runtime/runtime.h"

struct call_order {
    cudaEvent_t last_call;
    cudaEvent_t last_call_in_graph; /* the same, within a capture */
    cudaEvent_t handover;           /* recorded and waited for at once */
    bool has_captured;
    unsigned long long last_capture;
    cudaGraphNode_t last_record; /* of last_call in that capture, or NULL */
};

shmccl_status call_order_open(struct call_order *order, cudaStream_t any_stream);
/* Safe on one that is partly opened. */
void call_order_close(struct call_order *order);

/* These go round each call. Eager calls and replays of graphs may mix. */
shmccl_status call_order_begin(struct call_order *order, cudaStream_t stream, bool is_captured);
shmccl_status call_order_end(struct call_order *order, cudaStream_t stream, bool is_captured);

/* Later work on `to` waits for the work so far on `from`. */
shmccl_status call_order_hand_over(const struct call_order *order, cudaStream_t from, cudaStream_t to);

/* From any thread: whether all calls have ended. A failure of CUDA counts as idle, since nothing runs. */
shmccl_status call_order_query(const struct call_order *order, int device, bool *is_idle);
