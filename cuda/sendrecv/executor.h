/* What an attached device holds for stream messages, for the files of this folder. */
#pragma once

#include "base/task.h"
#include "cuda/device/sendrecv.h"
#include "monitor/stall.h"
#include "plan/call.h"

#define MOST_STREAM_MESSAGES 4096
#define MOST_PAGES ((MOST_STREAM_MESSAGES + PAGE_DESCRIPTORS - 1) / PAGE_DESCRIPTORS)

struct gpu;

/* A stream that has joined a capture stays in it until the capture ends, so captured calls have their own. */
enum sendrecv_stream {
    SENDRECV_ASIDE,
    SENDRECV_ASIDE_IN_GRAPH,
    SENDRECV_DOWN, /* for the copy engines' receives */
    SENDRECV_STREAM_COUNT
};

/* A rank's ends are numbered peer * ROLE_COUNT + end. */
struct sendrecv {
    struct gpu *gpu;
    bool is_on_copy_engines; /* unless a call is captured; also on the staged route */
    struct capacity capacity;
    struct endpoint_script scripts[ROLE_COUNT];
    cudaStream_t streams[SENDRECV_STREAM_COUNT];
    struct endpoint_state *states;     /* in device memory */
    struct descriptor_page *long_list; /* in device memory */
    uint64_t last_sum;                 /* the monitor's, as is the stall */
    struct stall stall;

    /* The exchange in hand. */
    cudaStream_t stream;
    struct kernel_sendrecv launch;
    int ends[MOST_ENDPOINTS]; /* the number of each of its ways */
    uint64_t news;            /* the sum of the peers' progress before the last launch */
    bool has_states;          /* the copy engines' host has fetched them */
    uint64_t uploads; /* on the staged route: the ways whose next piece has been sent to their buffers */
    struct endpoint_cursor cursors[MOST_ENDPOINTS];
    struct descriptor list[MOST_PAGES * PAGE_DESCRIPTORS];
};

/* ---- sendrecv_endpoints.c ---- */

/* The pinned memory that all ranks' lines take. */
size_t sendrecv_board_bytes(int size);
/* After the staging memory, and before the last meeting of the attach. Closing takes one half made too. */
shmccl_status sendrecv_open(struct gpu *gpu);
void sendrecv_close(struct gpu *gpu);

/* An end at the addresses that a kernel uses, or at the host's. */
struct endpoint sendrecv_endpoint(const struct gpu *gpu, int number, bool is_for_host);
/* The host's copy of this rank's states, and their size. */
struct endpoint_state *sendrecv_host_states(const struct gpu *gpu);
size_t sendrecv_states_bytes(int size);

/* For the monitor, once a tick. */
void sendrecv_inspect(struct gpu *gpu);

/* ---- sendrecv_copies.c: the host walks the ways, and copy engines move the bytes ---- */

shmccl_status sendrecv_copies_begin(struct sendrecv *sendrecv);
shmccl_status sendrecv_copies_advance(struct sendrecv *sendrecv, enum task_state *state);

/* ---- staged_messages.c ---- */

/* Takes a turn of a way that is ready, and whose stream has been seen idle since its last turn. */
shmccl_status staged_messages_move(struct sendrecv *sendrecv, int index);
