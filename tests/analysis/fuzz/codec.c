/* Any bytes as a coded slot, and as the bfloat16 input of the lossless format. */
#include "analysis/fuzz/fuzz.h"
#include "host/reduce/coded.h"

#define CODING(FORMAT, DTYPE) {FORMAT_##FORMAT, SHMCCL_##DTYPE},
static const struct coding codings[] = {EACH_CODING(CODING)};

/* Each block has just the size that the library may touch, so the sanitizer sees a byte too many. */
static char *block_of(size_t bytes, const uint8_t *data, size_t size)
{
    char *block = malloc(bytes);
    REQUIRE(block);
    for (size_t index = 0; index < bytes; index++)
        block[index] = (char)data[index % size];
    return block;
}

/* A scale that is no number, which no encoder writes, gives NaNs whose payloads may differ. */
static uint32_t bits_at(struct coding coding, const char *element)
{
    uint64_t stored = 0;
    memcpy(&stored, element, dtype_size(coding.dtype));
    uint32_t bits = (uint32_t)factor_widen(stored, coding.dtype).bits;
    return format_has_scales(coding.format) && (bits & INT32_MAX) > FLOAT32_INFINITY ? INT32_MAX : bits;
}

static void decode_in_two_variants(struct coding coding, uint32_t bytes, const uint8_t *data, size_t size)
{
    char *slot = block_of(slot_extent(coding, bytes), data, size);
    char *outputs[] = {block_of(bytes, data, size), block_of(bytes, data, size)};
    for (int index = 0; index < 2; index++) {
        const struct reduce_table *table = reduce_table_find(index ? SIMD_AUTO : SIMD_PORTABLE);
        coded_move_run(table, &(struct coded_move){coding,
                                                   bytes,
                                                   2,
                                                   {{slot, .is_slot = true}, {slot, .is_slot = true}},
                                                   .output = outputs[index],
                                                   .reduces = true,
                                                   SHMCCL_AVG,
                                                   2,
                                                   .codes_result = size % 2});
        coded_move_run(table, &(struct coded_move){
                                  coding, bytes, 1, {{slot, .is_slot = true}}, .output = outputs[index]});
    }
    for (uint32_t offset = 0; offset < bytes; offset += dtype_size(coding.dtype))
        REQUIRE(bits_at(coding, outputs[0] + offset) == bits_at(coding, outputs[1] + offset));
    free(slot);
    free(outputs[0]);
    free(outputs[1]);
}

static void send_losslessly(uint32_t bytes, const uint8_t *data, size_t size)
{
    const struct coding coding = {FORMAT_LOSSLESS, SHMCCL_BFLOAT16};
    const struct reduce_table *table = reduce_table_find(SIMD_AUTO);
    char *input = block_of(bytes, data, size), *output = block_of(bytes, data, 1);
    char *slot = block_of(slot_extent(coding, bytes), data, size);
    coded_move_run(table, &(struct coded_move){coding, bytes, 1, {{.address = input}}, .slot = slot});
    coded_move_run(table,
                   &(struct coded_move){coding, bytes, 1, {{slot, .is_slot = true}}, .output = output});
    REQUIRE(memcmp(input, output, bytes) == 0);
    free(input);
    free(output);
    free(slot);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;
    struct coding coding = codings[data[0] % LENGTH_OF(codings)];
    uint32_t count = 1 + data[1];
    decode_in_two_variants(coding, count * dtype_size(coding.dtype), data + 2, size - 2);
    send_losslessly(2 * count, data + 2, size - 2);
    return 0;
}
