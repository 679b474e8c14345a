#include "runtime/transfer.h"

#include "runtime/peer.h"

#include <inttypes.h>
#include <string.h>

enum {
    CHUNK_SIZE = 512 << 10,
    CORRUPTION_STRIDE = 1024,
    ON_HOST = -1
};

typedef struct {
    transfer_end destination, source;
    size_t width, remaining;
    char staged[];
} transfer;

/* The source or the destination of one chunk. */
typedef struct {
    const region *region;
    char *bytes; /* NULL for a value */
    int gpu;
} place;

/* `position` counts the bytes of the copy before the chunk, which lies inside one row. */
static bool locate(operation *work, transfer_end end, size_t position, size_t size, place *found)
{
    transfer *self = operation_payload(work);
    const size_t offset = position / self->width * end.pitch + position % self->width;
    *found = (place){.gpu = end.kind == END_VALUE ? work->gpu : ON_HOST};
    if (end.kind == END_PAGEABLE || end.kind == END_STAGED)
        found->bytes = (end.kind == END_STAGED ? self->staged : (char *)end.address) + offset;
    if (end.kind != END_REGION)
        return true;
    const region *target = region_for_operation(end.address, work->sequence);
    if (!target || target->is_inaccessible || !region_holds(target, end.address + offset, size)) {
        operation_fail(work, cudaErrorIllegalAddress,
                       "a copy or memset at %#" PRIx64
                       " ran when that memory was not allocated, registered or open",
                       end.address);
        return false;
    }
    found->region = target;
    found->bytes = region_bytes(target, end.address + offset, size);
    if (!(target->kind & REGIONS_ON_HOST))
        found->gpu = target->kind == REGION_MANAGED ? work->gpu : target->gpu;
    return true;
}

/* Between GPUs without peer access either way, the driver goes through host memory. */
static bool is_peer_to_peer(place to, place from)
{
    if (to.gpu == ON_HOST || from.gpu == ON_HOST || to.gpu == from.gpu)
        return false;
    return (is_on_other_gpu(from.gpu, to.region) && !why_unreachable(from.gpu, to.region)) ||
           (from.region && is_on_other_gpu(to.gpu, from.region) && !why_unreachable(to.gpu, from.region));
}

static void move_directly(place to, place from, int value, size_t size)
{
    if (from.bytes)
        memmove(to.bytes, from.bytes, size);
    else
        memset(to.bytes, value, size);
    if (from.gpu != to.gpu && from.gpu != ON_HOST && from.bytes)
        process.run->gpus[from.gpu].bytes_up += size;
    if (from.gpu != to.gpu && to.gpu != ON_HOST && from.bytes)
        process.run->gpus[to.gpu].bytes_down += size;
}

/* The stream's GPU reads if it is the destination; otherwise the source writes. */
static bool move_between_peers(int gpu, place to, place from, int value, size_t size)
{
    bool pulls = gpu == to.gpu;
    link_behaviour request = link_behaviour_at(pulls ? to.gpu : from.gpu, pulls ? from.gpu : to.gpu, 0);
    if (request.hangs)
        return false;
    bool reads_ones = pulls && request.reads_ones;
    char filled[LINK_PAGE_SIZE];
    memset(filled, reads_ones ? 0xff : value, sizeof filled);
    for (size_t done = 0; done < size;) {
        uint64_t offset = to.bytes + done - to.region->bytes;
        size_t part = LINK_PAGE_SIZE - offset % LINK_PAGE_SIZE;
        part = part < size - done ? part : size - done;
        link_write(link_behaviour_at(from.gpu, to.gpu, offset), to.bytes + done,
                   from.bytes && !reads_ones ? from.bytes + done : filled, part);
        done += part;
    }
    if (pulls)
        process.run->gpus[to.gpu].peer_bytes_read += size;
    else
        process.run->gpus[from.gpu].peer_bytes_written += size;
    return true;
}

/* For a copy from a GPU to registered memory, turns the first bytes into a late write. They are in the chunk
 * that moves last. */
static void split_off_late_write(operation *work, place *to, place *from, size_t *size)
{
    const transfer *self = operation_payload(work);
    const size_t late_bytes = sizeof work->late.bytes;
    if (!process.box.weak_memory || !to->region || to->region->kind != REGION_REGISTERED ||
        from->gpu == ON_HOST || !from->bytes || *size < late_bytes)
        return;
    work->late.address = self->destination.address;
    move_directly((place){to->region, work->late.bytes, ON_HOST}, *from, 0, late_bytes);
    to->bytes += late_bytes;
    from->bytes += late_bytes;
    *size -= late_bytes;
}

static bool is_registered(place end)
{
    return end.region && end.region->kind & (REGION_REGISTERED | REGION_ALIAS);
}

/* It increments bytes, since a flipped bit would be flipped back by a copy the other way. */
static void corrupt(char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i += CORRUPTION_STRIDE)
        bytes[size - 1 - i]++;
}

static step_result step(operation *work)
{
    transfer *self = operation_payload(work);
    size_t left_in_row = (self->remaining - 1) % self->width + 1;
    size_t size = left_in_row < CHUNK_SIZE ? left_in_row : CHUNK_SIZE;
    size_t offset = self->remaining - size;
    place to, from;
    if (!locate(work, self->destination, offset, size, &to) ||
        !locate(work, self->source, offset, size, &from))
        return STEP_DONE;
    if (!to.bytes)
        return operation_fail(work, cudaErrorIllegalAddress, "a copy has no destination");
    bool corrupts = gpu_set_has(process.box.corrupt_copies, work->gpu) && from.bytes &&
                    (is_registered(to) || is_registered(from));
    if (offset == 0 && !corrupts)
        split_off_late_write(work, &to, &from, &size);
    int value = (int)(self->source.address & 0xff);
    if (!is_peer_to_peer(to, from))
        move_directly(to, from, value, size);
    else if (!move_between_peers(work->gpu, to, from, value, size))
        return STEP_WAITING;
    if (corrupts)
        corrupt(to.bytes, size);
    if (!from.bytes && to.gpu == ON_HOST)
        process.run->gpus[work->gpu].bytes_up += size;
    self->remaining = offset;
    return offset ? STEP_PROGRESSED : STEP_DONE;
}

static void count(operation *work)
{
    process.run->gpus[work->gpu].copies++;
}

static const operation_type transfer_type = {.bind = count, .step = step};

static bool is_on_host(transfer_end end)
{
    const region *around = region_at((void *)end.address);
    return !around || around->kind & REGIONS_ON_HOST;
}

static const char *label_of(transfer_end destination, transfer_end source)
{
    if (source.kind == END_VALUE)
        return "memset";
    if (is_on_host(destination) == is_on_host(source))
        return "copy";
    return is_on_host(destination) ? "copy up" : "copy down";
}

operation *transfer_create(int gpu, transfer_end destination, transfer_end source, transfer_shape shape)
{
    const size_t size = shape.width * shape.rows;
    size_t staged_size = source.kind == END_STAGED ? size : 0;
    operation *work = operation_create(&transfer_type, gpu, sizeof(transfer) + staged_size);
    work->label = label_of(destination, source);
    transfer *self = operation_payload(work);
    *self = (transfer){.destination = destination, .source = source, .width = shape.width, .remaining = size};
    if (source.kind != END_STAGED)
        return work;
    for (size_t row = 0; row < shape.rows; row++)
        memcpy(self->staged + row * shape.width, (const char *)source.address + row * source.pitch,
               shape.width);
    self->source.pitch = shape.width;
    return work;
}
