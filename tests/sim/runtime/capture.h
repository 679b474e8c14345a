/* Stream capture, and the calls that it forbids. A forbidden call invalidates each capture
 * that forbids it. */
#pragma once

#include "runtime/graph.h"
#include "runtime/stream.h"

/* A node of a capture, as recorded in an event. It may outlive the capture. */
typedef struct {
    uint64_t capture_id; /* 0 for none */
    int node;
} capture_point;

/* Appends a node to a capturing stream, with the node `also_after` as a further dependency. Takes over the
 * reference to `work`. */
void capture_add(stream *target, operation *work, int also_after);

capture_point capture_point_of(const stream *capturing);

/* Makes a stream wait for a captured event. A stream that is not capturing thereby joins that capture. */
cudaError_t capture_wait(stream *waiting, capture_point point);

/* For a stream that is being destroyed. */
void capture_leave(stream *leaving);

/* These invalidate a capture, if it is still going on, and return `error`. */
cudaError_t capture_invalidate(capture *self, cudaError_t error);
cudaError_t capture_invalidate_at(capture_point point, cudaError_t error);

/* Each of these returns an error if a capture forbids the call. */
cudaError_t capture_check_use(const stream *used);
cudaError_t capture_check_unsafe_call(void); /* one that the capture modes restrict, such as cudaMalloc */
cudaError_t capture_check_device_wait(int gpu);

bool capture_is_building(const graph *unfinished);
