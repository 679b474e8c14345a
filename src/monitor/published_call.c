#include "monitor/published_call.h"

#include <string.h>

bool published_call_read(struct lane lane, int rank, uint64_t sequence, struct published_call *call)
{
    const struct header *header = lane_header(lane, rank, sequence);
    if (word_load(&header->sequence) != sequence)
        return false;
    uint64_t kind = word_load(&header->kind);
    uint64_t count = word_load(&header->count);
    uint64_t checksum = word_load(&header->checksum);
    if (lane.has_tags) {
        if (((kind ^ sequence) | (count ^ sequence) | (checksum ^ sequence)) & TAG_MASK)
            return false;
        kind >>= TAG_BITS;
        count >>= TAG_BITS;
        /* Left where they are, the checksums' remaining bits still add up to zero. */
        checksum &= ~TAG_MASK;
    }
    *call = (struct published_call){.signature = {kind_decode(kind), count, checksum}};
    bool has_label = call->signature.kind.collective == COLLECTIVE_BARRIER && call->signature.count > 0 &&
                     lane.header_bytes >= sizeof *header + LABEL_BYTES;
    for (int index = 0; has_label && index < LABEL_WORDS; index++) {
        uint64_t word = word_load(watch_label(lane, rank, sequence) + index);
        memcpy(call->label + index * sizeof word, &word, sizeof word);
    }
    return true;
}

struct phrase published_call_describe(enum lane_kind kind, const struct published_call *call,
                                      uint64_t sequence)
{
    return phrase_format("%s%s", kind == LANE_STREAM ? "stream " : "",
                         signature_describe(&call->signature, sequence, call->label).text);
}
