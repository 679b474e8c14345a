#include "runtime/kernel.h"

#include "runtime/peer.h"

#include <inttypes.h>
#include <string.h>

enum {
    LATE_WRITE_NANOSECONDS = 5000000, /* time for a peer's host to see a signal and to start a copy */
    PEER_WRITE_NANOSECONDS = 2000000, /* time for another process's kernel to see a signal and read */
    PEER_WRITE_STEPS = 8,             /* steps for this process's kernels to do so, at any load */
};

typedef struct {
    const ptx_kernel *code;
    const char *name;
    ptx_launch launch;

    ptx_grid *grid;
    ptx_traffic counted;
    const char *refusal; /* why the last address was not resolved */
    bool hangs;
    int64_t polling_since, polled_for;
    int64_t ends_at;             /* 0 while it runs; a late write delays its completion */
    int64_t peer_writes_land_at; /* set at the first step with writes in flight */
    int peer_write_steps;
    alignas(max_align_t) char parameters[];
} kernel_run;

static uint32_t flags_of(int gpu, const region *target, link_behaviour link)
{
    uint32_t flags = (link.drops_writes ? PTX_MEMORY_DROPS_WRITES : 0) |
                     (link.corrupts_writes ? PTX_MEMORY_CORRUPTS_WRITES : 0) |
                     (link.reads_ones ? PTX_MEMORY_READS_ONES : 0);
    if (target->kind == REGION_PINNED)
        return PTX_MEMORY_HOST;
    if (target->kind == REGION_ALIAS)
        return PTX_MEMORY_HOST | PTX_MEMORY_NO_ATOMICS |
               (gpu_set_has(process.box.corrupt_mapped, gpu) ? PTX_MEMORY_CORRUPTS_PLAIN_WRITES : 0) |
               (target->host_flags & cudaHostRegisterReadOnly ? PTX_MEMORY_READ_ONLY : 0);
    if (is_on_other_gpu(gpu, target))
        return flags | PTX_MEMORY_PEER | PTX_MEMORY_NO_ATOMICS;
    if (target->kind == REGION_IMPORTED)
        return PTX_MEMORY_SHARED | PTX_MEMORY_NO_ATOMICS;
    return target->kind == REGION_MANAGED || is_seen_by_others(target) ? PTX_MEMORY_SHARED : 0;
}

static const char *why_unusable(int gpu, const region *target, uint64_t address)
{
    if (!target)
        return is_device_address(address)
                   ? "that device memory is freed, out of bounds or another process's"
                   : "CUDA does not know that address; is it unregistered host memory?";
    return target->is_inaccessible ? "its stream has not reached that cudaMallocAsync yet"
                                   : why_unreachable(gpu, target);
}

/* Narrows a range to exclude the late write's cache line, so that the kernel's first access to that line
 * calls the resolver again. If this access is that one, the write lands now. */
static void avoid_late_write(operation *work, const region *target, uint64_t offset, uint64_t *begin,
                             uint64_t *end)
{
    const uintptr_t line = 64, place = (uintptr_t)late_write_place(&work->late, work->sequence);
    const uintptr_t start = (uintptr_t)target->bytes;
    if (place - start >= target->size)
        return;
    const uintptr_t first = place / line * line,
                    past = (place + sizeof work->late.bytes + line - 1) / line * line;
    if (start + offset < first)
        *end = first - start;
    else if (start + offset >= past)
        *begin = past - start;
    else
        late_write_land(&work->late, work->sequence);
}

static void land_late_write(void *context)
{
    operation *work = context;
    late_write_land(&work->late, work->sequence);
}

static bool resolve(void *context, uint64_t address, ptx_range *range)
{
    operation *work = context;
    kernel_run *self = operation_payload(work);
    const region *target = region_for_operation(address, work->sequence);
    self->refusal = why_unusable(work->gpu, target, address);
    if (!target || self->refusal)
        return false;
    const uint64_t offset = address - target->base;
    link_behaviour link =
        link_behaviour_at(work->gpu, is_on_other_gpu(work->gpu, target) ? target->gpu : work->gpu, offset);
    if (link.hangs) {
        self->hangs = true;
        return false;
    }
    uint64_t begin = 0, end = target->size;
    if (target->storage.header)
        storage_touch_around(&target->storage, offset, &begin, &end);
    if (link.varies) {
        begin = offset - offset % LINK_PAGE_SIZE;
        end = end - begin < LINK_PAGE_SIZE ? end : begin + LINK_PAGE_SIZE;
    }
    avoid_late_write(work, target, offset, &begin, &end);
    *range = (ptx_range){target->base + begin, end - begin, region_backing_for(target, work->gpu) + begin,
                         flags_of(work->gpu, target, link)};
    return true;
}

/* Returns whether the kernel wrote anything that another device may be waiting for. */
static bool count_traffic(kernel_run *self, run_gpu *counts)
{
    const ptx_traffic *total = ptx_grid_traffic(self->grid), before = self->counted;
    counts->bytes_up += total->host.written - before.host.written;
    counts->bytes_down += total->host.read - before.host.read;
    counts->peer_bytes_written += total->peer.written - before.peer.written;
    counts->peer_bytes_read += total->peer.read - before.peer.read;
    counts->bytes_polled += total->host.polled - before.host.polled + total->peer.polled - before.peer.polled;
    self->counted = *total;
    return total->host.written != before.host.written || total->peer.written != before.peer.written;
}

/* The word's high bits name the process that has the GPU, and its low bits the microsecond at which that
 * slice ends. Before the holder takes another slice, it leaves the GPU free for longer than any other
 * process's engine sleeps. */
static bool has_time_slice(_Atomic uint64_t *word)
{
    enum {
        TIME_BITS = 48,
        GRACE_MICROSECONDS = 2000
    };
    const uint64_t time_mask = (1ULL << TIME_BITS) - 1, me = (uint64_t)process.serial << TIME_BITS;
    const uint64_t now = now_nanoseconds() / 1000 & time_mask;
    uint64_t seen = *word;
    bool is_mine = (seen & ~time_mask) == me;
    if (now < (seen & time_mask))
        return is_mine;
    if (is_mine && now < (seen & time_mask) + GRACE_MICROSECONDS)
        return false;
    return atomic_compare_exchange_strong(word, &seen, me | (now + process.box.time_slice_ms * 1000));
}

/* The display watchdog. Only time spent polling counts, since simulated computing is far slower than a GPU's.
 * Each gap between two polls is capped, so that a loaded machine does not trigger it. */
static step_result keep_waiting(operation *work)
{
    const int64_t longest_pause = 2000000;
    kernel_run *self = operation_payload(work);
    if (!gpu_set_has(process.box.display, work->gpu))
        return STEP_WAITING;
    int64_t now = now_nanoseconds();
    if (self->polling_since)
        self->polled_for +=
            now - self->polling_since < longest_pause ? now - self->polling_since : longest_pause;
    self->polling_since = now;
    if (self->polled_for / 1000000 < (int64_t)process.box.watchdog_ms)
        return STEP_WAITING;
    return operation_fail(work, cudaErrorLaunchTimeout,
                          "the display watchdog ended %s after it had waited for %" PRIu64 " ms", self->name,
                          process.box.watchdog_ms);
}

static step_result fail(operation *work, const ptx_fault *fault)
{
    static const cudaError_t errors[] = {
        [PTX_FAULT_UNKNOWN_INSTRUCTION] = cudaErrorIllegalInstruction,
        [PTX_FAULT_ILLEGAL_ADDRESS] = cudaErrorIllegalAddress,
        [PTX_FAULT_MISALIGNED] = cudaErrorMisalignedAddress,
        [PTX_FAULT_ASSERT] = cudaErrorAssert,
        [PTX_FAULT_FORBIDDEN_ATOMIC] = cudaErrorInvalidAddressSpace,
    };
    const kernel_run *self = operation_payload(work);
    bool is_listed = fault->kind < sizeof errors / sizeof *errors && errors[fault->kind];
    return operation_fail(work, is_listed ? errors[fault->kind] : cudaErrorLaunchFailure, "%s%s%s",
                          fault->message, self->refusal ? "; " : "", self->refusal ? self->refusal : "");
}

/* Returns whether writes to peers were in flight, and have landed now. */
static bool land_when_due(kernel_run *self)
{
    if (!self->grid || !ptx_grid_has_writes_in_flight(self->grid))
        return false;
    if (self->peer_write_steps++ == 0)
        self->peer_writes_land_at = now_nanoseconds() + PEER_WRITE_NANOSECONDS;
    if (self->peer_write_steps <= PEER_WRITE_STEPS || now_nanoseconds() < self->peer_writes_land_at)
        return false;
    ptx_grid_land_writes(self->grid);
    self->peer_write_steps = 0;
    return true;
}

static bool is_complete(const kernel_run *self)
{
    return self->ends_at && now_nanoseconds() >= self->ends_at && !ptx_grid_has_writes_in_flight(self->grid);
}

static step_result step(operation *work)
{
    kernel_run *self = operation_payload(work);
    run_gpu *card = &process.run->gpus[work->gpu];
    if (self->hangs)
        return keep_waiting(work);
    if (land_when_due(self))
        return STEP_PROGRESSED;
    if (self->ends_at)
        return is_complete(self) ? STEP_DONE : STEP_WAITING;
    if (process.box.time_slice_ms && !has_time_slice(&card->time_slice))
        return STEP_WAITING;
    if (!self->grid) {
        self->launch.parameters = self->parameters;
        self->launch.context = work;
        self->launch.seed = seeded_number(work->sequence);
        self->launch.counts_trips = process.box.count_trips;
        self->grid = ptx_grid_create(self->code, &self->launch);
    }
    ptx_fault fault;
    ptx_run_result result = ptx_grid_run(self->grid, PTX_DEFAULT_BUDGET, &fault);
    bool has_written = count_traffic(self, card);
    if (result == PTX_RUN_FAULT)
        return self->hangs ? STEP_WAITING : fail(work, &fault);
    if (result == PTX_RUN_POLLING && !has_written)
        return keep_waiting(work);
    self->polling_since = 0;
    if (result == PTX_RUN_DONE) {
        card->link_trips += ptx_grid_costs(self->grid).link_trips;
        card->system_fences += ptx_grid_costs(self->grid).system_fences;
        self->ends_at = now_nanoseconds() + (work->late.address ? LATE_WRITE_NANOSECONDS : 0);
    }
    return is_complete(self) ? STEP_DONE : STEP_PROGRESSED;
}

static void count(operation *work)
{
    run_gpu *card = &process.run->gpus[work->gpu];
    const kernel_run *self = operation_payload(work);
    uint64_t blocks = (uint64_t)self->launch.grid[0] * self->launch.grid[1] * self->launch.grid[2];
    card->launches++;
    for (uint64_t most = 0;
         most < blocks && !atomic_compare_exchange_weak(&card->most_blocks, &most, blocks);)
        continue;
}

static void finish(operation *work)
{
    kernel_run *self = operation_payload(work);
    if (self->grid)
        ptx_grid_free(self->grid);
}

static const operation_type kernel_type = {
    .label = "kernel", .bind = count, .step = step, .finish = finish, .takes_late_writes = true};

operation *kernel_create(const loaded_kernel *kernel, dim3 grid, dim3 block, size_t shared_bytes,
                         void *const *arguments)
{
    const ptx_kernel_info *info = kernel->info;
    operation *work =
        operation_create(&kernel_type, current_gpu(), sizeof(kernel_run) + info->parameter_bytes);
    kernel_run *self = operation_payload(work);
    self->code = kernel->code;
    self->name = info->name;
    self->launch = (ptx_launch){
        .grid = {grid.x, grid.y, grid.z},
        .block = {block.x, block.y, block.z},
        .dynamic_shared_bytes = shared_bytes,
        .image_address = kernel->variables,
        .resident_blocks = process.box.resident_blocks,
        .strong_memory = !process.box.weak_memory,
        .late_peer_writes = process.box.late_peer_writes,
        .resolve = resolve,
        .on_system_release = land_late_write,
    };
    for (uint32_t i = 0; i < info->parameter_count; i++)
        memcpy(self->parameters + info->parameters[i].offset, arguments[i], info->parameters[i].size);
    return work;
}
