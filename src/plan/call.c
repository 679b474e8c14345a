#include "plan/call.h"

static void cut_evenly(size_t bytes, const struct schedule *schedule, bool is_per_rank, struct span *spans)
{
    size_t share = round_up(divide_up(bytes, schedule->size), LINE_BYTES);
    for (int piece = 0; piece < schedule->size; piece++) {
        size_t start = smaller(piece * share, bytes);
        if (schedule->cuts)
            spans[piece] = (struct span){start, smaller(share, bytes - start)};
        else
            spans[piece] = (struct span){is_per_rank ? piece * bytes : 0, bytes};
    }
}

struct chunking call_chunking(struct call *call, const struct schedule *schedule,
                              const struct capacity *capacity)
{
    union call_kind kind = call->signature.kind;
    const struct collective_traits *traits = &collective_traits[kind.is.collective];
    if (!kind.is.is_uneven) {
        cut_evenly(call->bytes, schedule, traits->input.per_rank, call->inputs);
        cut_evenly(call->bytes, schedule, traits->output.per_rank, call->outputs);
    }
    size_t most_piece = call->piece ? call->piece : capacity->piece;
    size_t least_piece = call->piece ? call->piece : capacity->least_piece;
    size_t most = round_down(smaller(capacity->frame_bytes / schedule->width, most_piece), LINE_BYTES);
    struct chunking chunking = {.chunk = most, .channel_count = capacity->channel_count};
    for (int piece = 0; piece < schedule->size; piece++)
        chunking.longest =
            larger(chunking.longest, larger(call->inputs[piece].bytes, call->outputs[piece].bytes));

    /* Only here does `longest` differ between ranks, so it cannot shape anything that they share. */
    if (kind.is.is_uneven && kind.is.collective == COLLECTIVE_ALL_TO_ALL)
        return chunking;
    size_t share = divide_up(chunking.longest, (size_t)capacity->channel_count * capacity->round_count);
    chunking.chunk = smaller(most, round_up(larger(share, least_piece), LINE_BYTES));
    chunking.channel_count =
        larger(1, smaller(capacity->channel_count, divide_up(chunking.longest, chunking.chunk)));
    return chunking;
}
