/*
 * The formats in which a slot can hold its elements, and where their bytes lie. codec.h has the arithmetic.
 *
 * A coded slot holds blocks of 32 elements. Each of its planes has 16 bytes of every block, so that the
 * threads of a warp, which take a block each, move contiguous bytes. The blocks' headers follow the planes.
 * That fixed part has a size which does not depend on the data, so a copy engine can move it. The lossless
 * format has one more plane behind it, the spill, of which only the blocks that need it are written and read.
 */
#pragma once

#include "base/numbers.h"

#include <shmccl/shmccl.h>

enum slot_format {
    FORMAT_EXACT,    /* as the caller's buffers do */
    FORMAT_LOSSLESS, /* of bfloat16 */
    FORMAT_INT8,     /* these two of float32, float16 and bfloat16 */
    FORMAT_INT4,
    FORMAT_BFLOAT16, /* of float32, for shmccl_ddp_set_wire_dtype */
    FORMAT_COUNT
};

/* SHMCCL_WIRE takes the first four. */
#define WIRE_NAMES "exact", "lossless", "int8", "int4"

/* The pairs of a coded format and a type that there are. */
#define EACH_CODING(X)    \
    X(LOSSLESS, BFLOAT16) \
    X(INT8, FLOAT32)      \
    X(INT8, FLOAT16)      \
    X(INT8, BFLOAT16) X(INT4, FLOAT32) X(INT4, FLOAT16) X(INT4, BFLOAT16) X(BFLOAT16, FLOAT32)

/* All slots of a call have the same. */
struct coding {
    uint8_t format;
    uint8_t dtype; /* of the caller's buffers */
};

#define BLOCK_ELEMENTS 32
#define PLANE_BYTES 16
#define MOST_PLANES 4
#define SPILL_PLANE 3

HOST_DEVICE bool format_is_lossy(enum slot_format format)
{
    return format > FORMAT_LOSSLESS;
}

/* Whether its blocks are integers with a scale. */
HOST_DEVICE bool format_has_scales(enum slot_format format)
{
    return format == FORMAT_INT8 || format == FORMAT_INT4;
}

/* Of the fixed part. */
HOST_DEVICE int format_planes(enum slot_format format)
{
    return format == FORMAT_INT4 ? 1 : format == FORMAT_INT8 ? 2 : format == FORMAT_LOSSLESS ? 3 : 4;
}

HOST_DEVICE uint32_t format_header_bytes(enum slot_format format)
{
    return format_has_scales(format) ? 2 : format == FORMAT_LOSSLESS;
}

/* Of a block in the caller's buffer. It divides LINE_BYTES, so no shard or chunk ends within a block. */
HOST_DEVICE uint32_t coding_block_bytes(struct coding coding)
{
    return BLOCK_ELEMENTS * (coding.dtype == SHMCCL_FLOAT32 ? 4 : 2);
}

/* The blocks for `bytes` of the caller's buffer. The last is filled up with zeros. */
HOST_DEVICE uint64_t coding_blocks(struct coding coding, uint64_t bytes)
{
    /* Constant divisors spare a kernel a long division. */
    return coding.dtype == SHMCCL_FLOAT32 ? divide_up(bytes, BLOCK_ELEMENTS * sizeof(float))
                                          : divide_up(bytes, BLOCK_ELEMENTS * sizeof(uint16_t));
}

/* Of the fixed part, for `bytes` of the caller's buffer. */
HOST_DEVICE uint64_t slot_bytes(struct coding coding, uint64_t bytes)
{
    enum slot_format format = (enum slot_format)coding.format;
    if (format == FORMAT_EXACT)
        return bytes;
    return coding_blocks(coding, bytes) * (format_planes(format) * PLANE_BYTES + format_header_bytes(format));
}

/* From one slot of a frame to the next. Only the lossless format can need more than its chunk. */
HOST_DEVICE uint32_t slot_stride(struct coding coding, uint32_t chunk)
{
    return coding.format == FORMAT_LOSSLESS ? round_up(chunk + chunk / 64 + LINE_BYTES, LINE_BYTES) : chunk;
}

/* The largest chunk whose stride is at most `room`. The lossless format needs LEAST_LOSSLESS_ROOM. */
#define LEAST_LOSSLESS_ROOM 512
HOST_DEVICE uint64_t slot_capacity(struct coding coding, uint64_t room)
{
    room = round_down(room, LINE_BYTES);
    if (coding.format != FORMAT_LOSSLESS)
        return room;
    uint64_t chunk = (room - LINE_BYTES) / 65 * 64;
    return round_down(chunk, chunk < 8 * KIB ? LINE_BYTES : KIB);
}

/* These give offsets in a slot of `blocks` blocks. */

HOST_DEVICE uint32_t slot_header_offset(enum slot_format format, uint32_t blocks, uint32_t block)
{
    return format_planes(format) * blocks * PLANE_BYTES + block * format_header_bytes(format);
}

HOST_DEVICE uint32_t slot_plane_offset(enum slot_format format, uint32_t blocks, uint32_t block, int plane)
{
    bool is_spill = format == FORMAT_LOSSLESS && plane == SPILL_PLANE;
    uint32_t start = is_spill ? round_up(slot_header_offset(format, blocks, blocks), LINE_BYTES)
                              : plane * blocks * PLANE_BYTES;
    return start + block * PLANE_BYTES;
}

/* Up to the end of the spill, if there is one. */
HOST_DEVICE uint32_t slot_extent(struct coding coding, uint32_t bytes)
{
    uint32_t blocks = coding_blocks(coding, bytes);
    return coding.format == FORMAT_LOSSLESS ? slot_plane_offset(FORMAT_LOSSLESS, blocks, blocks, SPILL_PLANE)
                                            : slot_bytes(coding, bytes);
}

/* ---- The random numbers of int4 ---- */

/* MurmurHash3's finaliser, in place, for a word or a vector of them. */
#define NOISE_MIX(bits)                                                                              \
    ((bits) = ((bits) ^ (bits) >> 16) * 0x85ebca6bU, (bits) = ((bits) ^ (bits) >> 13) * 0xc2b2ae35U, \
     (bits) ^= (bits) >> 16)

/* Stands for the rank in the seed of a result. */
#define RESULT_CODER SHMCCL_MAX_RANKS

/*
 * The seed of the lane that lies `offset` bytes into a rank's input, in call `sequence`. The next lane has
 * the next seed, so no result depends on how a call is cut into chunks.
 */
HOST_DEVICE uint32_t noise_seed(struct coding coding, uint64_t sequence, int rank, uint64_t offset)
{
    uint32_t seed = (uint32_t)sequence;
    NOISE_MIX(seed);
    seed += (uint32_t)rank;
    NOISE_MIX(seed);
    return seed + (uint32_t)(offset >> (coding.dtype == SHMCCL_FLOAT32 ? 2 : 1));
}
