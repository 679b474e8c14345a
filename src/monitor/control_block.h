/* The control block is a communicator's first region: each rank's state, and the first failure. */
#pragma once

#include "base/error.h"
#include "base/free_list.h"
#include "base/region.h"
#include "base/wait.h"
#include "monitor/status_record.h"

#include <pthread.h>
#include <stdalign.h>

#define BOOTSTRAP_PAYLOAD_BYTES 512
#define JOB_NAME_BYTES 128
#define MOST_REGIONS 8

/* Every release keeps this layout, so that ranks of different versions can refuse each other. */
struct version_header {
    char magic[8];
    char version[24];
    _Atomic uint32_t has_rejection;
    char rejection[476]; /* the error of a rank that was not admitted */
};

enum presence {
    PRESENCE_ABSENT,
    PRESENCE_HERE,
    PRESENCE_LEFT,
    PRESENCE_DEAD
};

struct rank_state {
    /*
     * A robust mutex that a thread of the rank holds (liveness.h). The kernel marks it when the thread dies:
     * before the process's memory is torn down, whether or not it stays a zombie, in any PID namespace, and
     * whatever its forked children still hold open.
     */
    alignas(LINE_BYTES) pthread_mutex_t liveness;
    _Atomic uint32_t presence;
    _Atomic uint64_t heartbeat;     /* stands still while the process is stopped */
    _Atomic uint32_t skipped_ticks; /* how many of the monitor's ticks may pass between two beats */
    int32_t pid;
    uint64_t process;
    _Atomic uint64_t all_gather_sequence; /* how many bootstrap all-gathers it has entered */
    unsigned char payloads[2][BOOTSTRAP_PAYLOAD_BYTES];
    char error_text[ERROR_TEXT_BYTES]; /* of the failure, if this rank found it */
    struct status_record status_record;
};

struct control_block {
    struct version_header version_header;
    uint32_t size;
    uint32_t rank_state_bytes;
    uint64_t identity; /* distinguishes it from whatever later takes its place in the file */
    /* Only in the file's first control block: regions come from the free list, or else from the end. */
    _Atomic uint64_t file_end;
    struct free_list free_list;
    /* The regions that rank 0 has reserved. The last rank to leave frees them. */
    struct extent regions[MOST_REGIONS];
    uint32_t region_count;
    _Atomic bool is_withheld;    /* a GPU may go on writing to the regions */
    _Atomic uint64_t departed;   /* ranks that will not touch shared memory again */
    struct bell bell;            /* rung when a bootstrap all-gather is complete, or cannot be */
    _Atomic uint32_t wait_posts; /* grows while a rank waits, so that the peers' monitors attend */
    /* For people to tell communicators apart. */
    char job[JOB_NAME_BYTES];
    double created;
    uint64_t number;                 /* of a subgroup, from 1 in each file; else 0 */
    _Atomic uint64_t subgroups_made; /* only in the file's first control block */
    /* 0, or the status and, above it, the rank whose error text has the cause. The first failure stays. */
    alignas(LINE_BYTES) _Atomic uint32_t failure;
    struct rank_state rank_states[];
};

#define FAILURE_RANK_SHIFT 8

size_t control_bytes(int size);
/* The memory must be zeroed already. */
void control_init(struct control_block *control, const char *job, int size);
/* 'job "train"', or 'subgroup of job "train" (#2)'. */
struct phrase control_name(const struct control_block *control);

/* Whether it has this build's layout, judged by the fields before the rank states. */
bool control_is_readable(const struct control_block *control);
/* The error text for a value of `failure`. It has ERROR_TEXT_BYTES, and may lack its NUL. */
const char *control_error_text(const struct control_block *control, uint32_t failure, int size);

/*
 * Whether a rank may register in a live control block of `bytes` bytes. Nothing in it is trusted before it is
 * checked. An error is also stored as the rejection, which fails the ranks that wait there.
 */
shmccl_status control_admit(struct control_block *control, size_t bytes, const char *job, int rank, int size);
/* Whether its job has failed, lost a rank or rejected one, so that a new rank should make a new file. */
bool control_is_stale(const struct control_block *control, size_t bytes);

/* One thread calls both. They lock and unlock `liveness`, and set `presence`. */
void rank_state_acquire(struct rank_state *rank_state);
void rank_state_release(struct rank_state *rank_state);
/* The only way to learn of a death: `presence` itself stays PRESENCE_HERE. It works on a copy too. */
enum presence rank_state_presence(const struct rank_state *rank_state);
uint64_t control_find_ranks(const struct control_block *control, int size, enum presence presence);
