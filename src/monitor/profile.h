/*
 * The figures behind SHMCCL_REPORT, in shared memory. All processes of a job add to one profile, with atomic
 * additions of the CPU. Times are in nanoseconds.
 */
#pragma once

#include "monitor/profile_row.h"
#include "monitor/status_record.h"
#include "plan/call.h"

#define PROFILE_ROWS (LANE_KIND_COUNT * LANE_ROWS)
#define PROFILE_RANKS 256
#define PROFILE_LINKS 64

enum row_figure {
    ROW_CALLS,
    ROW_BYTES,
    ROW_WAITING, /* this and the next are the mean over a collective's ranks */
    ROW_MOVING,
    ROW_MOVING_SAMPLES, /* how many samples found it moving, in units of 1 / SAMPLE_UNITS, as a mean too */
    ROW_ROUNDABLE,      /* the part of ROW_MOVING in which a lossy wire would have moved fewer bytes */
    ROW_COMPRESSIBLE,   /* and the lossless one */
    ROW_FIGURE_COUNT
};

#define SAMPLE_UNITS 1024

enum rank_figure {
    RANK_OBSERVED,
    RANK_WAITING, /* while none of its calls moved data */
    RANK_MOVING,
    RANK_CAUSED, /* the part of the other ranks' RANK_WAITING that was spent on this one */
    RANK_FIGURE_COUNT
};

/* A rank of the job: a process, or a thread of one. It has one entry however many communicators it is in. */
struct profile_rank {
    _Atomic uint64_t key;     /* 0 while the entry is free */
    _Atomic uint64_t name;    /* see rank_name_make */
    _Atomic uint64_t awaited; /* the key of a rank that it is now waiting for, or 0 */
    _Atomic uint64_t figures[RANK_FIGURE_COUNT];
};

/* Where another process of the job can open a profile. */
struct profile_link {
    _Atomic uint64_t identity;
    _Atomic uint64_t inode;
    _Atomic uint64_t offset;
    _Atomic int32_t pid;
    _Atomic int32_t file;
};

struct profile {
    uint64_t identity;        /* never 0, and greater in a newer profile */
    _Atomic uint32_t holders; /* the processes that still add to it */
    _Atomic uint32_t joined;  /* all that ever did */
    atomic_bool is_printed;
    struct profile_link links[PROFILE_LINKS]; /* to the newer profiles that its holders know */
    _Atomic uint64_t rows[PROFILE_ROWS][ROW_FIGURE_COUNT];
    struct profile_rank ranks[PROFILE_RANKS];
};

static inline int profile_row(enum lane_kind kind, int lane_row)
{
    return (int)kind * LANE_ROWS + lane_row;
}

static inline void figure_add(_Atomic uint64_t *figure, uint64_t amount)
{
    atomic_fetch_add_explicit(figure, amount, memory_order_relaxed);
}

/* A rank has a number in each of its communicators. Its name keeps the one with the greatest `priority`. */
static inline uint64_t rank_name_make(int priority, int number, int pid)
{
    return (uint64_t)priority << 56 | (uint64_t)(number & 0xffffff) << 32 | (uint32_t)pid;
}

static inline int rank_name_number(uint64_t name)
{
    return (int)(name >> 32 & 0xffffff);
}

static inline int rank_name_pid(uint64_t name)
{
    return (int)(name & INT32_MAX);
}

/* Makes the entry if there is none. NULL if all are taken, or `key` is 0. */
struct profile_rank *profile_find_rank(struct profile *profile, uint64_t key);
void profile_name_rank(struct profile_rank *rank, uint64_t name);

/* Moves all figures to another profile. Other threads and processes may add to either, or move, meanwhile. */
void profile_move(struct profile *from, struct profile *to);

/* The size of a collective on `size` ranks as nccl-tests has it, which is that of its larger buffer. */
uint64_t collective_bytes(const struct signature *signature, int size);
/* Within a lane. The signature may come from damaged memory; -1 if it is no collective's. */
int collective_row(const struct signature *signature, int size);
/* Rank 0 counts a collective for all. In an uneven all-to-all each rank adds its share of the mean size. */
struct call_count collective_count(const struct call *call, int rank, int size);
