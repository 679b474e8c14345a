#include "runtime/host_function.h"

#include "runtime/call.h"

typedef struct host_call {
    STAILQ_ENTRY(host_call) link;
    operation *work;
    cudaHostFn_t function;
    void *argument;
} host_call;

static STAILQ_HEAD(, host_call) due = STAILQ_HEAD_INITIALIZER(due);
static pthread_cond_t call_is_due = PTHREAD_COND_INITIALIZER;
static bool is_running;

static void *run_host_calls(void *unused)
{
    call_forbid_on_this_thread();
    pthread_mutex_lock(&process.lock);
    for (;;) {
        while (STAILQ_EMPTY(&due))
            pthread_cond_wait(&call_is_due, &process.lock);
        host_call *call = STAILQ_FIRST(&due);
        STAILQ_REMOVE_HEAD(&due, link);
        if (!process.sticky_error) {
            pthread_mutex_unlock(&process.lock);
            call->function(call->argument);
            pthread_mutex_lock(&process.lock);
        }
        engine_complete(call->work);
    }
    return unused;
}

static void dispatch(operation *work)
{
    if (!is_running)
        start_thread(run_host_calls, "gpusim host");
    is_running = true;
    host_call *call = operation_payload(work);
    call->work = work;
    STAILQ_INSERT_TAIL(&due, call, link);
    pthread_cond_signal(&call_is_due);
}

static const operation_type host_call_type = {.label = "host function", .dispatch = dispatch};

operation *host_function_create(int gpu, cudaHostFn_t function, void *argument)
{
    operation *work = operation_create(&host_call_type, gpu, sizeof(host_call));
    *(host_call *)operation_payload(work) = (host_call){.function = function, .argument = argument};
    return work;
}
