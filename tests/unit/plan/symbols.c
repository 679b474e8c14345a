#include "unit/plan/symbols.h"

#include "base/hash.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

/* The cells that rank `from` sends toward rank `to`. A third of uneven shards is empty, and a third is full.
 */
static uint32_t count_between(const struct test_call *order, int from, int to)
{
    if (!order->kind.is_uneven)
        return order->cells;
    const struct collective_traits *traits = &collective_traits[order->kind.collective];
    uint64_t a = traits->output.per_rank ? from : to;
    uint64_t b = traits->input.per_rank ? to : from;
    uint64_t pair = order->is_in_place ? smaller(a, b) << 8 | larger(a, b) : a << 8 | b;
    uint64_t draw = hash_word(order->seed, pair);
    return draw % 3 == 0 ? 0 : draw % 3 == 1 ? order->cells : draw / 3 % (order->cells + 1);
}

/* Lays shards back to back, in bytes. Returns the cells of the whole buffer. */
static size_t lay_out(const struct test_call *order, bool is_input, int rank, int size, struct span *spans)
{
    const struct collective_traits *traits = &collective_traits[order->kind.collective];
    bool per_rank = is_input ? traits->input.per_rank : traits->output.per_rank;
    size_t cells = 0;
    for (int peer = 0; peer < size; peer++) {
        uint32_t count = is_input ? count_between(order, rank, peer) : count_between(order, peer, rank);
        count = per_rank || peer == rank ? count : 0;
        spans[peer] = (struct span){cells * CELL_BYTES, (uint64_t)count * CELL_BYTES};
        cells += count;
    }
    return cells;
}

static void fill_input(struct memory *memory, const struct test_call *order, uint32_t serial, int rank,
                       int size, const struct span *spans)
{
    struct buffer_traits traits = collective_traits[order->kind.collective].input;
    for (int shard = 0; shard < size && (!traits.root_only || rank == order->kind.root); shard++) {
        struct symbol *start = memory->cells + memory->input + spans[shard].offset / CELL_BYTES;
        for (size_t cell = 0; cell < spans[shard].bytes / CELL_BYTES; cell++)
            start[cell] = (struct symbol){rank_bit(rank), serial, cell, .shard = traits.per_rank ? shard : 0};
    }
}

static void foretell_output(struct memory *memory, const struct test_call *order, uint32_t serial, int rank,
                            int size, const struct span *spans)
{
    const struct collective_traits *traits = &collective_traits[order->kind.collective];
    int root = order->kind.root;
    for (int shard = 0; shard < size && (!traits->output.root_only || rank == root); shard++) {
        uint64_t ranks = traits->reduces ? all_ranks(size) : rank_bit(traits->input.root_only ? root : shard);
        struct symbol *start = memory->wanted + memory->output + spans[shard].offset / CELL_BYTES;
        for (size_t cell = 0; cell < spans[shard].bytes / CELL_BYTES; cell++)
            start[cell] = (struct symbol){ranks, serial, cell, .shard = traits->input.per_rank ? rank : 0,
                                          .finishes = traits->reduces};
    }
}

void memory_prepare(struct memory *memory, const struct test_call *order, uint32_t serial, int rank, int size,
                    struct call *call)
{
    size_t input_cells = lay_out(order, true, rank, size, call->inputs);
    size_t output_cells = lay_out(order, false, rank, size, call->outputs);
    call->signature = (struct signature){.kind = order->kind};
    call->bytes = (size_t)order->cells * CELL_BYTES;

    memory_free(memory);
    memory->output = input_cells;
    if (order->is_in_place) {
        uint64_t own = larger(call->inputs[rank].offset, call->outputs[rank].offset);
        memory->input = (own - call->inputs[rank].offset) / CELL_BYTES;
        memory->output = (own - call->outputs[rank].offset) / CELL_BYTES;
    }
    memory->length = larger(memory->input + input_cells, memory->output + output_cells);
    memory->cells = calloc(memory->length + 1, 2 * sizeof *memory->cells + sizeof *memory->channels);
    if (!memory->cells)
        cr_assert_fail("out of memory");
    memory->wanted = memory->cells + memory->length;
    memory->channels = (int8_t *)(memory->wanted + memory->length);
    memset(memory->channels, -1, memory->length);

    fill_input(memory, order, serial, rank, size, call->inputs);
    memcpy(memory->wanted, memory->cells, memory->length * sizeof *memory->cells);
    foretell_output(memory, order, serial, rank, size, call->outputs);
}

void memory_free(struct memory *memory)
{
    free(memory->cells);
    *memory = (struct memory){0};
}

static bool have_same_place(struct symbol a, struct symbol b)
{
    return a.call == b.call && a.shard == b.shard && a.cell == b.cell;
}

const char *memory_verify(const struct memory *memory, bool needs_rank_order)
{
    for (size_t index = 0; index < memory->length; index++) {
        struct symbol found = memory->cells[index];
        struct symbol wanted = memory->wanted[index];
        if (found.ranks != wanted.ranks || !have_same_place(found, wanted))
            return "a buffer ends with the wrong contributions";
        if (found.finishes != wanted.finishes)
            return "a result is not finished exactly once";
        if (found.is_out_of_order && needs_rank_order)
            return "a result is not combined in rank order";
    }
    return NULL;
}

const char *symbol_combine(struct symbol *sum, struct symbol next)
{
    if (!sum->ranks || !next.ranks || !have_same_place(*sum, next))
        return "data from different places is combined";
    if (sum->ranks & next.ranks)
        return "a contribution is counted twice";
    if (sum->finishes || next.finishes)
        return "a finished result is combined again";
    bool is_next_in_order = __builtin_popcountll(next.ranks) == 1 && next.ranks > sum->ranks;
    sum->is_out_of_order |= !is_next_in_order;
    sum->ranks |= next.ranks;
    return NULL;
}
