/*
 * Experiments on the CUDA driver, without shmccl. Each is a run of gpu_experiments, and prints every figure
 * at once as a line of JSON, so that a hang loses only the later ones. An experiment fails if a call that it
 * rests on fails or if data is wrong. A driver that merely differs from the simulator is a figure.
 */
#pragma once

#include "base/clock.h"
#include "base/numbers.h"
#include "gpu_check/experiments/kernels.h"

#include <err.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/types.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : errx(EXIT_FAILURE, __VA_ARGS__))
#define MUST(call) must(#call, call)
void must(const char *call, int error);

/* How many calls to time: few with --small, which is for the simulator. */
extern int repeats;

/* ---- Figures ---- */

void show(const char *name, json_t *value, const char *unit);
void show_microseconds(const char *name, double seconds);
/* Prints a figure together with `assumed`, which says what the simulator does. */
void show_comparison(const char *name, json_t *value, const char *unit, const char *assumed, bool differs);
void show_code(const char *name, cudaError_t seen, cudaError_t assumed);
void show_answer(const char *question, bool seen, bool assumed);

/* ---- Memory in /dev/shm, which a partner shares ---- */

#define WORD_COUNT 512
#define DEVICE_BYTES (2 * MIB)

struct words {
    _Alignas(LINE_BYTES) _Atomic uint64_t first;
    _Alignas(LINE_BYTES) _Atomic uint64_t second;
    _Alignas(LINE_BYTES) uint64_t data[WORD_COUNT];
};

struct shared_state {
    struct words words;
    _Atomic int barriers_reached[2];
    atomic_bool is_registering;
    cudaIpcMemHandle_t handles[2];
};

extern struct shared_state *shared;
void *map_file(int file, size_t bytes);
int make_shm_file(size_t bytes);

/* ---- A process's GPU ---- */

extern cudaStream_t stream; /* does not synchronise with the default stream */
void gpu_open(int device);
/* Registers host memory as the library does. */
cudaError_t gpu_register(void *memory, size_t bytes);
uint64_t *on_gpu(volatile void *registered);
/* Opens the GPU, and registers shared->words. */
void gpu_open_with_words(int device);
int gpu_attribute(enum cudaDeviceAttr attribute);
/* A function of libcuda, as it was in CUDA 11.7. */
void *driver_function(const char *name);
void stream_wait(volatile void *word, uint64_t value);
void stream_write(volatile void *word, uint64_t value);
/* Polls with cudaStreamQuery, since the driver may defer queued work until that is called. */
bool stream_ends_within(double seconds);

/* Returns once a kernel spins on the stream. It ends when spinner_release is called, from any thread. */
void spinner_start(void);
void spinner_release(void);

/* ---- A second process ---- */

/* Forks a second process, the partner, that runs `work`. Call it before the first CUDA call. */
void partner_start(void (*work)(void));
/* A barrier between the two processes. */
void partner_barrier(void);
void partner_finish(void);
void partner_kill(void);
/* Allocates device memory, fills it with this byte, and exports it as shared->handles[handle]. */
void *export_memory(int handle, int byte);
/* Whether the device's memory is full of this byte. */
bool holds(const void *memory, int byte);

/* ---- The experiments ---- */

void cost_of_launch(void);
void cost_of_host_memory(void);
void cost_of_stream_operations(void);
void cost_of_small_copy(void);
void cost_of_host_function(void);
void cost_of_context(void);

void try_queue_depth(void);
void try_hand_off(void);
void try_blocking_calls(void);
void try_stream_waits(void);

void try_error_codes(void);
void try_dead_exporter(void);
void try_registration(void);

void describe_devices(void);
void describe_nccl(const char *library);
void try_platform(void);
void try_peers(void);
