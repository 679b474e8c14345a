/* A move goes tile by tile, so that what it decodes stays in the nearest cache. */
#include "host/reduce/coded.h"

#include <fenv.h>
#include <string.h>

/* All sources of a tile share this many blocks. */
#define TILE_BLOCKS 128

_Static_assert(TILE_BLOCKS >= SHMCCL_MAX_RANKS, "each source has a block");

struct tile {
    const struct reduce_table *table;
    const struct coded_move *move;
    uint32_t first;
    uint32_t count;
    uint32_t offset; /* in the caller's buffers */
    uint32_t bytes;  /* there; less than the blocks' in the last tile */
    _Alignas(CPU_LINE_BYTES) float decoded[TILE_BLOCKS][BLOCK_ELEMENTS];
    float spare_slot[TILE_BLOCKS][BLOCK_ELEMENTS]; /* for blocks that go into no slot of the move */
    float padded[BLOCK_ELEMENTS];
};

static struct slot_run run_in(const struct tile *tile, const char *slot)
{
    if (!slot)
        return (struct slot_run){(char *)tile->spare_slot, tile->count, 0, tile->count};
    uint32_t blocks = coding_blocks(tile->move->coding, tile->move->bytes);
    return (struct slot_run){(char *)slot, blocks, tile->first, tile->count};
}

static bool is_partial(const struct tile *tile)
{
    return tile->bytes < tile->count * coding_block_bytes(tile->move->coding);
}

/* Where the source's blocks are. An input is first coded into `slot`, which may be NULL. */
static struct slot_run fetch(struct tile *tile, const struct coded_source *source, char *slot)
{
    if (source->is_slot)
        return run_in(tile, source->address);
    const char *from = source->address + tile->offset;
    if (is_partial(tile)) {
        memset(tile->padded, 0, sizeof tile->padded);
        from = memcpy(tile->padded, from, tile->bytes);
    }
    struct slot_run run = run_in(tile, slot);
    tile->table->encode(tile->move->coding, from, source->seed + tile->first * BLOCK_ELEMENTS, run);
    return run;
}

/* Leaves the result in the first source's place. Lossless blocks go through the exact wire's own reduction.
 */
static void reduce_tile(struct tile *tile, struct coding working)
{
    const struct coded_move *move = tile->move;
    const void *sources[SHMCCL_MAX_RANKS];
    for (int index = 0; index < move->source_count; index++) {
        char *place = (char *)tile->decoded[(size_t)index * tile->count];
        tile->table->decode(working, fetch(tile, &move->sources[index], NULL), place);
        sources[index] = place;
    }
    reduce_run(tile->table, working.dtype, move->op,
               &(struct reduction){sources, move->source_count, tile->decoded, NULL,
                                   (size_t)tile->count * BLOCK_ELEMENTS, move->divisor, move->factors});
}

static void run_tile(struct tile *tile)
{
    const struct coded_move *move = tile->move;
    struct coding working = {move->coding.format,
                             format_is_lossy(move->coding.format) ? SHMCCL_FLOAT32 : SHMCCL_BFLOAT16};
    bool is_coded = !move->reduces || move->codes_result;
    struct slot_run run = move->reduces ? run_in(tile, move->slot) : fetch(tile, move->sources, move->slot);
    if (move->reduces)
        reduce_tile(tile, working);
    if (move->reduces && is_coded)
        tile->table->encode(working, (char *)tile->decoded, move->result_seed + tile->first * BLOCK_ELEMENTS,
                            run);
    if (!move->output)
        return;
    char *output = is_partial(tile) ? (char *)tile->padded : move->output + tile->offset;
    if (is_coded)
        tile->table->decode(move->coding, run, output);
    else if (working.dtype != move->coding.dtype)
        tile->table->narrow_lanes(move->coding.dtype, (char *)tile->decoded, tile->count, output);
    else
        memcpy(output, tile->decoded, tile->bytes);
    if (is_partial(tile))
        memcpy(move->output + tile->offset, output, tile->bytes);
}

/* A last block that the caller's buffer does not fill is a tile of its own. */
void coded_move_run(const struct reduce_table *table, const struct coded_move *move)
{
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (!move->reduces && move->sources->is_slot && move->slot)
        memcpy(move->slot, move->sources->address, slot_extent(move->coding, move->bytes));
    uint32_t block_bytes = coding_block_bytes(move->coding);
    struct tile tile;
    tile.table = table;
    tile.move = move;
    for (tile.first = tile.offset = 0; tile.offset < move->bytes;
         tile.first += tile.count, tile.offset += tile.bytes) {
        uint32_t left = move->bytes - tile.offset;
        tile.count = larger(1, smaller(left / block_bytes, TILE_BLOCKS / move->source_count));
        tile.bytes = smaller(left, (size_t)tile.count * block_bytes);
        run_tile(&tile);
    }
    fesetenv(&callers);
}
