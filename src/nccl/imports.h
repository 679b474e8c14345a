/*
 * The functions of libshmccl and of its CUDA runtime, which are loaded at their first use.
 *
 * This library is preloaded into every process of a job, so it links only the C library. Anything else would
 * load before the program's own libraries, and take the place of its CUDA runtime, libstdc++ or hwloc.
 */
#pragma once

#include <nccl.h>
#include <shmccl/shmccl.h>

/* clang-format off */
#define EACH_IMPORT(X)                                                                                      \
    X(shmccl_version) X(shmccl_last_error) X(shmccl_op_name) X(shmccl_dtype_size)                           \
    X(shmccl_config_create) X(shmccl_config_set_default) X(shmccl_config_destroy)                           \
    X(shmccl_comm_init) X(shmccl_comm_init_all) X(shmccl_comm_split) X(shmccl_comm_attach_device)           \
    X(shmccl_comm_rank) X(shmccl_comm_size) X(shmccl_comm_device) X(shmccl_comm_device_bytes)               \
    X(shmccl_comm_wire) X(shmccl_comm_query) X(shmccl_comm_status) X(shmccl_comm_abort)                     \
    X(shmccl_comm_destroy) X(shmccl_op_create_scaled_sum) X(shmccl_op_create_device_scaled_sum)             \
    X(shmccl_op_destroy) X(shmccl_all_reduce) X(shmccl_reduce) X(shmccl_reduce_scatter) X(shmccl_broadcast) \
    X(shmccl_all_gather) X(shmccl_all_to_all) X(shmccl_gather) X(shmccl_scatter) X(shmccl_send)             \
    X(shmccl_recv) X(shmccl_barrier) X(shmccl_group_start) X(shmccl_group_end)                              \
    X(cudaGetDevice) X(cudaMalloc) X(cudaFree) X(cudaEventRecord) X(cudaGetLastError) X(cudaGetErrorString)
/* clang-format on */

#define DECLARE_IMPORT(function) __typeof__(function) *function; // NOLINT(bugprone-macro-parentheses)
extern struct imports {
    EACH_IMPORT(DECLARE_IMPORT)
} imported;

/* Fills in `imported`, or returns why it cannot. A call that has a communicator or an open group need not. */
const char *imports_load(void);
