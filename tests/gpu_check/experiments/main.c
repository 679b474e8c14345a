#include "gpu_check/experiments/experiment.h"

#include <stdio.h>
#include <string.h>

#define EXIT_USAGE 2
#define SMALL_REPEATS 20

static const struct {
    const char *name;
    void (*run)(void);
} experiments[] = {
    {"devices", describe_devices},
    {"launch", cost_of_launch},
    {"host-memory", cost_of_host_memory},
    {"stream-operations", cost_of_stream_operations},
    {"small-copy", cost_of_small_copy},
    {"queue-depth", try_queue_depth},
    {"hand-off", try_hand_off},
    {"blocking-calls", try_blocking_calls},
    {"stream-waits", try_stream_waits},
    {"error-codes", try_error_codes},
    {"dead-exporter", try_dead_exporter},
    {"registration", try_registration},
    {"host-function", cost_of_host_function},
    {"context", cost_of_context},
    {"platform", try_platform},
    {"peers", try_peers},
};

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "nccl") == 0) {
        describe_nccl(argv[2]);
        return EXIT_SUCCESS;
    }
    bool is_small = argc == 3 && strcmp(argv[2], "--small") == 0;
    repeats = is_small ? SMALL_REPEATS : repeats;
    for (size_t index = 0; index < LENGTH_OF(experiments) && argc == 2 + is_small; index++) {
        if (strcmp(argv[1], experiments[index].name) == 0) {
            shared = map_file(make_shm_file(sizeof *shared), sizeof *shared);
            experiments[index].run();
            return EXIT_SUCCESS;
        }
    }
    fputs("Usage: gpu_experiments EXPERIMENT [--small], or gpu_experiments nccl LIBRARY\nExperiments:",
          stderr);
    for (size_t index = 0; index < LENGTH_OF(experiments); index++)
        fprintf(stderr, " %s", experiments[index].name);
    fputc('\n', stderr);
    return EXIT_USAGE;
}
