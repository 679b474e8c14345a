/* The runtime calls that create, destroy, query and wait for streams. */
#pragma once

/* For cudaDeviceReset. */
void streams_destroy_on(int gpu);
