/* The limits that the simulated GPUs report and enforce. */
#pragma once

enum {
    MAX_THREADS_PER_BLOCK = 1024,
    MAX_BLOCK_DEPTH = 64,
    MAX_GRID_HEIGHT = 65535, /* and depth */
    MAX_THREADS_PER_MULTIPROCESSOR = 1536,
    MAX_BLOCKS_PER_MULTIPROCESSOR = 16,
    SHARED_BYTES_PER_BLOCK = 48 << 10,
    SHARED_BYTES_ON_REQUEST = 99 << 10,
    SHARED_BYTES_PER_MULTIPROCESSOR = 100 << 10,
};
