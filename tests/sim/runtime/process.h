/* This process's copy of the box, and the lock that guards the whole runtime. Unless its header says
 * otherwise, a function of the runtime is called with that lock held.
 *
 * A "gpu" is a card's number in the box. A "device" is the ordinal by which this process knows it. */
#pragma once

#include "common/run.h"

#include <cuda_runtime_api.h>
#include <pthread.h>

#define ALL_GPUS (~(gpu_set)0)

typedef struct {
    pthread_mutex_t lock;
    /* The engine holds this, and not `lock`, while it runs a step of an operation. Code that changes what
     * steps read holds both, and takes `lock` first. */
    pthread_mutex_t step_lock;
    run_state *run;
    box box;         /* the run's, with this process's own changes */
    uint32_t serial; /* different for each process of the run, from 1 */
    int device_count;
    int gpu_of_device[BOX_MAX_GPUS];
    cudaError_t sticky_error;
} process_state;

extern process_state process;
extern _Thread_local int current_device;
extern _Thread_local bool has_set_device;

/* Joins the run on its first call. In a child forked after that, it fails. */
cudaError_t process_initialize(void);

/* A new mapping of what the run shares, or NULL outside gpusim. */
run_state *process_map_run(void);

bool is_device(int device);
int current_gpu(void);
int device_of_gpu(int gpu); /* -1 if it is hidden */
cudaUUID_t gpu_uuid(int gpu);

/* The rest needs no lock. */

/* Prints a line on stderr. */
__attribute__((format(printf, 1, 2))) void report(const char *format, ...);

/* Reports something that real CUDA might let pass, or that is not simulated, so that gpusim fails even if
 * the program ignores the error. Returns `error`. */
__attribute__((format(printf, 2, 3))) cudaError_t violation(cudaError_t error, const char *format, ...);

int64_t now_nanoseconds(void);

/* A random number that depends only on the seed, the process and `salt`. */
uint64_t seeded_number(uint64_t salt);

/* These abort if they cannot. */
void *allocate_zeroed(size_t size);
void *reserve_one_more(void *array, size_t count, size_t element_size); /* for an array grown only by this */
void start_thread(void *(*function)(void *), const char *name);
