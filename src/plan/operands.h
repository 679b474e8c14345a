/* Turns a move's operands into addresses. An executor only says where its memory lies, in a memory map. */
#pragma once

#include "plan/placement.h"

#include <shmccl/shmccl.h>

/* Each slot has a place of its own, so one call can mix hops through the host with hops over P2P. */
enum slot_place {
    PLACE_OUTBOX, /* in shared host memory: one copy for all readers */
    PLACE_INBOX   /* in the reader's GPU memory: a copy for each */
};

/* An outbox or an inbox has the schedule's frame_count frames for each channel. */
struct outboxes {
    char *first; /* rank 0's */
    uint64_t stride;
    uint64_t frame_bytes;
};

/* Their frames are as large as those of the outboxes. */
struct inboxes {
    uint64_t peers;                     /* a mask of those with whom slots lie here */
    char *local[SHMCCL_MAX_GPU_RANKS];  /* what each peer writes in this rank's GPU */
    char *remote[SHMCCL_MAX_GPU_RANKS]; /* what this rank writes in each peer's */
};

struct memory_map {
    const char *input;
    char *output;
    struct outboxes outboxes;
    struct outboxes reducer_outboxes;
    const struct inboxes *inboxes; /* NULL if there are none */
    struct placement_state placement;
};

/* A resolved operand. */
struct location {
    char *address;
    uint32_t bytes; /* of a coded slot, its fixed part */
    uint8_t kind;
    uint8_t rank;
    uint8_t place; /* of a slot */
};

struct locations {
    int source_count;
    int destination_count;
    struct location sources[SHMCCL_MAX_RANKS];
    struct location destinations[SHMCCL_MAX_GPU_RANKS + 1];
};

HOST_DEVICE enum slot_place slot_place(const struct inboxes *inboxes, int peer)
{
    return inboxes && inboxes->peers & rank_bit(peer) ? PLACE_INBOX : PLACE_OUTBOX;
}

HOST_DEVICE struct location operand_resolve(const struct walk *walk, const struct move *move,
                                            const struct memory_map *map, int index)
{
    struct operand operand = walk_operand(walk, move, index);
    struct location location = {NULL, move->bytes, operand.kind, operand.rank, PLACE_OUTBOX};
    if (operand.kind != OPERAND_SLOT) {
        char *buffer = operand.kind == OPERAND_INPUT ? (char *)map->input : map->output;
        location.address = buffer + walk_shard(walk, operand).offset + move->offset;
        return location;
    }
    bool is_source = index < move->step->source_count;
    struct slot_position position = placement_find(
        map->placement, walk, move, is_source ? operand.rank : walk->schedule.rank, operand.index);
    struct outboxes outboxes = map->outboxes;
    if (position.outbox >= walk->schedule.size) {
        outboxes = map->reducer_outboxes;
        position.outbox -= walk->schedule.size;
    }
    location.bytes = slot_bytes(walk->coding, move->bytes);
    location.place = slot_place(map->inboxes, operand.rank);
    location.address = !map->inboxes || location.place == PLACE_OUTBOX
                           ? outboxes.first + position.outbox * outboxes.stride
                       : is_source ? map->inboxes->local[operand.rank]
                                   : map->inboxes->remote[operand.rank];
    location.address +=
        (walk->channel_index * walk->schedule.frame_count + position.frame) * outboxes.frame_bytes +
        (uint64_t)position.slot * slot_stride(walk->coding, walk->chunk);
    return location;
}

/* Asked of a move's destinations in turn. The outbox needs no write for a second reader, nor a copy onto
 * itself. */
HOST_DEVICE bool destination_is_needed(const struct move *move, const char *source,
                                       struct location destination, bool *has_outbox)
{
    if (destination.kind != OPERAND_SLOT || destination.place != PLACE_OUTBOX)
        return move->step->reduces || destination.address != source;
    bool is_first = !*has_outbox;
    *has_outbox = true;
    return is_first;
}

/* Leaves out the destinations that need no write. */
HOST_DEVICE void move_resolve(const struct walk *walk, const struct move *move, const struct memory_map *map,
                              struct locations *__restrict__ locations)
{
    const struct step *step = move->step;
    locations->source_count = step->source_count;
    if (step->source_count == 0)
        __builtin_unreachable();
    for (int index = 0; index < step->source_count; index++)
        locations->sources[index] = operand_resolve(walk, move, map, index);
    int count = 0;
    bool has_outbox = false;
    for (int index = step->source_count; index < step->source_count + step->destination_count; index++) {
        struct location next = operand_resolve(walk, move, map, index);
        if (destination_is_needed(move, locations->sources[0].address, next, &has_outbox))
            locations->destinations[count++] = next;
    }
    locations->destination_count = count;
}

/* The first source or destination of this kind, or NULL. */
HOST_DEVICE struct location *location_find(struct location *locations, int count, enum operand_kind kind)
{
    for (int index = 0; index < count; index++)
        if (locations[index].kind == kind)
            return &locations[index];
    return NULL;
}
