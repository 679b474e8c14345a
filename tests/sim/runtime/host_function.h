/* Host functions run on one thread for the whole process, so one that blocks holds up all the others. */
#pragma once

#include "runtime/engine.h"

operation *host_function_create(int gpu, cudaHostFn_t function, void *argument);
