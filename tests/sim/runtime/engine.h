/* The scheduler for all simulated GPU work of this process. Each kernel, copy, stream wait and so on is
 * an operation, which is ready when its dependencies are complete. One thread gives each ready operation
 * a short step in turn, so one that waits never blocks the others. After a sticky error, operations
 * complete without running. */
#pragma once

#include "runtime/late_write.h"
#include "runtime/process.h"
#include "runtime/trace.h"

#include <stdalign.h>
#include <stddef.h>
#include <sys/queue.h>

typedef struct operation operation;

typedef enum {
    STEP_DONE,
    STEP_PROGRESSED,
    STEP_WAITING,
} step_result;

/* Any of the functions may be NULL. */
typedef struct {
    const char *label;
    /* Called when the operation is submitted, or replayed from a graph. It may add dependencies. */
    void (*bind)(operation *self);
    /* Does a little of the work. It runs with the step lock and without the runtime's lock, so the table of
     * regions cannot change meanwhile. */
    step_result (*step)(operation *self);
    /* Passes the operation to another thread, which must call engine_complete. */
    void (*dispatch)(operation *self);
    /* Called on completion, also after an error. */
    void (*finish)(operation *self);
    bool takes_late_writes;
} operation_type;

struct operation {
    const operation_type *type;
    const char *label; /* for the trace; it starts as the type's */
    int gpu;
    uint64_t sequence; /* the order of submission */
    bool is_complete;
    int64_t completed_at;
    uint64_t *backlog; /* if set, a count that is lowered on completion */
    bool is_deferred;  /* for slow_stream: starts only when the whole run is idle */
    late_write late;   /* set by a copy; the engine may pass it to the next kernel */

    /* Private to the engine. */
    TAILQ_ENTRY(operation) ready_link;
    size_t references, unmet_dependencies, dependent_count;
    operation **dependents;
    int64_t not_before;
    bool is_awaited;
    cudaError_t fault;
    trace_list traced;

    size_t payload_size;
    alignas(max_align_t) unsigned char payload[]; /* the type's; plain data until the operation is bound */
};

/* An operation that does nothing but order others. */
extern const operation_type marker_type;

/* The caller holds one reference to a new operation. The payload starts as zeros. */
operation *operation_create(const operation_type *type, int gpu, size_t payload_size);
operation *operation_clone(const operation *original);
operation *operation_retain(operation *self);
void operation_release(operation *self); /* NULL is allowed */

/* Retains `value` and stores it in the variable, and releases the former value. Either may be NULL. */
void operation_assign(operation **variable, operation *value);

static inline void *operation_payload(operation *self)
{
    return self->payload;
}

static inline bool operation_is_pending(const operation *self)
{
    return self && !self->is_complete;
}

/* Adds a dependency before `self` is submitted. `earlier` has been submitted, or is NULL. */
void operation_depend_on(operation *self, operation *earlier);

/* For a step: reports a fault, which becomes the process's sticky error. */
__attribute__((format(printf, 3, 4))) step_result operation_fail(operation *self, cudaError_t error,
                                                                 const char *format, ...);

/* The engine holds a reference of its own until the operation is complete. */
void engine_submit(operation *self);
void engine_complete(operation *self);
uint64_t engine_last_sequence(void);
uint64_t engine_pending_work(void); /* how many kernels, copies and stream operations have not ended */

/* Sets the sticky error, unless there is one. The process can no longer close its IPC imports after that, so
 * they all count as closed. */
void engine_set_sticky_error(cudaError_t error);

/* These start any delayed work, and return the sticky error if there is one. The waits drop the lock. A NULL
 * operation counts as complete. */
cudaError_t engine_query(const operation *self);
cudaError_t engine_wait(operation *self);
cudaError_t engine_wait_for_room(const uint64_t *backlog, uint64_t limit);
