/* Ranks that find a launcher's variables, and join their job themselves. */
#pragma once

#include "support/ranks.h"

#include <shmccl/ddp.h>

void launch(int size, rank_function *body);
void set_number(const char *name, int value); /* in the environment */

/* Joins the job with this back end, expects this device, and leaves again. */
void check_init(const struct rank *rank, shmccl_ddp_backend backend, int device);
