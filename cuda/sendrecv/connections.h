/* The connections of stream send/recv: where their slots and control lines lie, and the monitor's checks. */
#pragma once

#include "cuda/device/endpoint.h"
#include "cuda/runtime/context.h"
#include "monitor/sample.h"
#include "monitor/stall.h"

/* A rank's endpoints are numbered peer * ROLE_COUNT + role. */
struct connections {
    struct gpu_context *context;
    bool uses_p2p; /* with the peers for which it is proven */
    size_t frame_bytes;
    struct endpoint_schedule schedules[ROLE_COUNT];
    struct endpoint_state *states; /* in device memory; NULL on the staged route */
    uint64_t last_sum;             /* only the monitor uses this and the stall */
    struct stall stall;
};

/* The staging memory that the control lines of all ranks take. */
size_t connections_control_bytes(int size);

/* After the routes are proven, and before the attach's last barrier. `plan` is that of eager messages. */
shmccl_status connections_open(struct connections *connections, const struct plan *plan, cudaStream_t stream);

/* An endpoint at the addresses that a kernel uses, or at the host's. */
struct endpoint connections_endpoint(const struct connections *connections, int number, bool is_for_host);

/* Copies this rank's states between the device and the copy that the host's endpoints use. */
shmccl_status connections_copy_states(const struct connections *connections, enum cudaMemcpyKind direction,
                                      cudaStream_t stream);

/* For a watcher. False if no message is under way. */
bool connections_inspect(struct connections *connections);
/* For the profiler. */
void connections_sample(const struct connections *connections, struct sample *sample);
