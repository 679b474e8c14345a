#pragma once

/* The body of any runtime call that is not simulated. Takes the lock itself, and returns a cudaError_t. */
int refuse_unknown_call(const char *name);
