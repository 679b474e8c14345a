/*
 * One launch runs a whole batch, if it may spin. Otherwise the kernel returns when it would have to wait, and
 * the host launches it again once a peer has made progress.
 */
#include "cuda/sendrecv/transport.h"

#include <string.h>

/* The idle polls after which a block returns. A brief spin rides out a peer that is a few chunks behind. */
static const uint32_t poll_limits[] = {
    [WAIT_IN_KERNEL] = ENDLESS_POLLS, [WAIT_ON_HOST] = 0, [WAIT_BRIEFLY_FIRST] = 256};

/* Whether any endpoint has a message under way. `peer_progress` changes whenever one of their peers moves. */
static bool has_pending(const struct batch_layout *batch, uint64_t *peer_progress)
{
    bool is_pending = false;
    *peer_progress = 0;
    for (int index = 0; index < batch->launch.endpoint_count; index++) {
        struct endpoint endpoint = connections_endpoint(batch->connections, batch->numbers[index], true);
        for (uint32_t channel = 0; channel < batch->launch.channel_count; channel++) {
            is_pending |= load_acquire(&endpoint.mine[channel].pending) != 0;
            *peer_progress += load_acquire(&endpoint.theirs[channel].progress);
        }
    }
    return is_pending;
}

static shmccl_status launch_kernel(struct sendrecv_kernel *kernel, struct batch_layout *batch,
                                   enum task_state *state)
{
    bool may_return_early = batch->launch.poll_limit != ENDLESS_POLLS;
    if (may_return_early)
        has_pending(batch, &kernel->peer_progress);
    CUDA_TRY(kernel_launch_sendrecv(&batch->launch, batch->stream));
    batch->launch.begins = false;
    *state = may_return_early ? TASK_MOVED : TASK_ENDED;
    return SHMCCL_OK;
}

static shmccl_status begin(void *self, struct batch_layout *batch, enum task_state *state)
{
    struct sendrecv_kernel *kernel = self;
    struct kernel_sendrecv *launch = &batch->launch;
    launch->self = batch->connections->context->self;
    launch->frame_bytes = batch->connections->frame_bytes;
    launch->poll_limit = poll_limits[plan_wait_mode(&batch->plan, launch->self.rank)];
    launch->begins = true;
    memcpy(launch->schedules, batch->connections->schedules, sizeof launch->schedules);
    launch->long_list =
        batch->length > PAGE_DESCRIPTORS ? (const struct descriptor *)kernel->long_list : NULL;
    for (int page = 0; page * PAGE_DESCRIPTORS < batch->length; page++) {
        memcpy(&launch->page, &batch->list[page * PAGE_DESCRIPTORS], sizeof launch->page);
        if (launch->long_list)
            CUDA_TRY(kernel_launch_page(&launch->page, &kernel->long_list[page], batch->stream));
    }
    return launch_kernel(kernel, batch, state);
}

static shmccl_status advance(void *self, struct batch_layout *batch, enum task_state *state)
{
    struct sendrecv_kernel *kernel = self;
    bool is_idle;
    uint64_t peer_progress;
    TRY(cuda_poll_stream(batch->stream, &is_idle));
    *state = is_idle && !has_pending(batch, &peer_progress) ? TASK_ENDED : TASK_BLOCKED;
    bool can_go_on = is_idle && *state == TASK_BLOCKED && peer_progress != kernel->peer_progress;
    return can_go_on ? launch_kernel(kernel, batch, state) : SHMCCL_OK;
}

const struct sendrecv_transport sendrecv_kernel_transport = {begin, advance, NULL};
