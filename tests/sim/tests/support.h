/* What the runtime's tests share. Each test is a process with a run of its own. */
#pragma once

#include "common/run.h"
#include "gpusim.h"
#include "kernels.h"

#include <criterion/criterion.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <sys/types.h>

#define SIM_SUITE(name) TestSuite(name, .timeout = 60)

/* Errors are given as the numbers that CUDA documents. A forked child exits instead of asserting. */
#define FAILS(expected, call) expect_result((int)(call), expected, #call, __FILE__, __LINE__)
#define OK(call) FAILS(0, call)
#define CHECK(condition) FAILS(1, !!(condition))
void expect_result(int result, int expected, const char *call, const char *file, int line);

/* Sets up a run on a box with some options, without initialising CUDA. It also captures stderr. */
void use_box(const char *name, const char *options);
extern run_state *run;
bool stderr_has(const char *text);

/* Memory that starts as zeros. */
uint32_t *device_words(size_t count);
uint32_t *pinned_words(size_t count);
uint32_t *shared_words(size_t count); /* with children forked later; unknown to CUDA */

uint32_t *register_words(uint32_t *words, size_t count); /* returns the device's address */
uint32_t read_word(const uint32_t *on_device);           /* through the legacy stream */
uint32_t peek(const uint32_t *word);
void poke(uint32_t *word, uint32_t value);
void await(const uint32_t *word, uint32_t value); /* until it is at least that */
void pause_briefly(void);                         /* usually long enough for unblocked work to finish */

cudaStream_t new_stream(unsigned flags);
cudaEvent_t new_event(void);
void *driver_function(const char *name);
CUresult stream_wait(cudaStream_t stream, const uint32_t *word, uint32_t value);
CUresult stream_write(cudaStream_t stream, uint32_t *word, uint32_t value);

/* A gate holds up a stream until it is opened. */
typedef uint32_t gate;
gate *close_gate(cudaStream_t stream);
void open_gate(gate *closed);
void open_gate_soon(gate *closed);

/* Checks that a call returns only once a gate has opened. To check the opposite, leave the gate closed. */
#define WAITS_FOR(closed, call) (open_gate_soon(closed), OK(call), CHECK(peek(closed)))

/* Checks that a stream's work does not end by itself. */
void check_is_stuck(cudaStream_t stream);

pid_t start_child(void (*body)(void *), void *argument);
void join_child(pid_t child);
void run_on_other_thread(void (*body)(void *), void *argument);
