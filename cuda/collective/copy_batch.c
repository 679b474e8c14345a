#include "cuda/collective/copy_batch.h"

#include "cuda/collective/copies.h"

/* What a batch does, in this order. Any of the three may be empty. */
struct work {
    struct copies fetches; /* into the output or the scratch frame */
    struct kernel_local kernel;
    struct copies uploads;
};

static char *address_of(struct locations *locations, enum operand_kind kind)
{
    const struct location *found = location_find(locations->destinations, locations->destination_count, kind);
    return found ? found->address : NULL;
}

static void add_to_kernel(struct locations *locations, const struct walk *walk, const struct move *move,
                          struct kernel_local *kernel)
{
    if (locations->destination_count == 0)
        return;
    for (int index = 0; index < locations->source_count; index++) {
        const struct location *source = &locations->sources[index];
        kernel->parts[kernel->part_count++] =
            (struct local_part){source->address,
                                .bytes = move->bytes,
                                .rank = source->rank,
                                .is_from_slot = source->kind == OPERAND_SLOT,
                                .offset = walk_offset(walk, move),
                                .source_spill = source->address};
    }
    struct local_part *last = &kernel->parts[kernel->part_count - 1];
    last->slot = last->slot_spill = address_of(locations, OPERAND_SLOT);
    last->output = address_of(locations, OPERAND_OUTPUT);
}

/*
 * Copy engines move the slots' fixed parts to and from `scratch`, and a kernel codes and decodes there.
 * Source i lies i strides on, and a result takes the place of the first. call_chunking leaves room for a
 * whole batch.
 */
static void add_coded(const struct copy_memory *memory, struct locations *on_host, const struct walk *walk,
                      const struct move *move, char *scratch, struct work *work)
{
    struct locations on_device;
    move_resolve(walk, move, &memory->on_device, &on_device);
    if (on_host->destination_count == 0)
        return;
    struct local_part *parts = &work->kernel.parts[work->kernel.part_count];
    add_to_kernel(&on_device, walk, move, &work->kernel);
    size_t bytes = slot_bytes(walk->coding, move->bytes);
    for (int index = 0; index < on_host->source_count; index++) {
        char *copy = scratch + (size_t)index * slot_stride(walk->coding, walk->chunk);
        if (!parts[index].is_from_slot)
            continue;
        copies_add(&work->fetches, copy, on_host->sources[index].address, bytes);
        parts[index].source = copy;
    }
    if (!address_of(on_host, OPERAND_SLOT))
        return;
    parts[on_host->source_count - 1].slot = scratch;
    copies_add(&work->uploads, address_of(on_host, OPERAND_SLOT), scratch, bytes);
}

/* `scratch` has room for a chunk for each source. A result that is no output stays there. */
static void add_with_downloads(struct locations *locations, const struct walk *walk, const struct move *move,
                               char *scratch, struct work *work)
{
    size_t chunk = walk->chunk;
    char *slot = address_of(locations, OPERAND_SLOT);
    char *output = address_of(locations, OPERAND_OUTPUT);
    char *result = output ? output : scratch;
    const char *uploaded = result;
    struct location *sources = locations->sources;
    if (move->step->reduces) {
        for (int index = 0; index < locations->source_count; index++) {
            if (sources[index].kind != OPERAND_SLOT)
                continue;
            copies_add(&work->fetches, scratch + index * chunk, sources[index].address, sources[index].bytes);
            sources[index].address = scratch + index * chunk;
        }
        locations->destinations[0] = (struct location){result, .kind = OPERAND_OUTPUT};
        locations->destination_count = 1;
        add_to_kernel(locations, walk, move, &work->kernel);
    } else if (output || (slot && sources->kind == OPERAND_SLOT)) {
        copies_add(&work->fetches, result, sources->address, move->bytes);
    } else {
        uploaded = sources->address;
    }
    if (slot)
        copies_add(&work->uploads, slot, uploaded, move->bytes);
}

/* cudaMemcpyAsync between two buffers in host memory would block the caller, so a kernel does all for those.
 */
shmccl_status copy_batch_enqueue(const struct copy_memory *memory, struct copy_batch *batch)
{
    const struct walk *walk = batch->walk;
    const struct step *step = batch->moves->step;
    struct call_kind kind = batch->call->signature.kind;
    struct work work = {
        .kernel = {memory->context->self,
                   .arithmetic = {kind.dtype, kind.op, step->reduces, walk_divisor(walk, batch->moves),
                                  walk->coding.format, walk_codes_result(walk, batch->moves)}}};
    char *scratch = memory->scratch + walk->channel_index * memory->on_host.outboxes.frame_bytes;
    batch->reads_slots = batch->writes_slots = false;
    for (int index = 0; index < step->source_count; index++)
        batch->reads_slots |= walk_operand(walk, batch->moves, index).kind == OPERAND_SLOT;
    bool is_kernel = memory->has_host_buffer || (kind.route == ROUTE_MIXED && batch->reads_slots);
    for (int index = 0; index < batch->move_count; index++) {
        const struct move *move = &batch->moves[index];
        struct locations locations;
        move_resolve(walk, move, is_kernel ? &memory->on_device : &memory->on_host, &locations);
        batch->writes_slots |= address_of(&locations, OPERAND_SLOT) != NULL;
        char *own_scratch = scratch + (size_t)index * slot_stride(walk->coding, walk->chunk);
        if (is_kernel)
            add_to_kernel(&locations, walk, move, &work.kernel);
        else if (walk->coding.format != FORMAT_EXACT)
            add_coded(memory, &locations, walk, move, own_scratch, &work);
        else
            add_with_downloads(&locations, walk, move, own_scratch, &work);
    }
    TRY(copies_enqueue(&work.fetches, batch->stream));
    if (work.kernel.part_count > 0)
        CUDA_TRY(kernel_launch_local(&work.kernel, batch->stream));
    return copies_enqueue(&work.uploads, batch->stream);
}
