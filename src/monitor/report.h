/* Writes a profile as SHMCCL_REPORT's table or as JSON. The profile may be a copy, and is not trusted. */
#pragma once

#include "monitor/profile.h"
#include "plan/settings.h"

bool report_has_calls(const struct profile *profile);
/* Whole lines, for free(). NULL if there is no memory. */
char *report_write(const struct profile *profile, enum report_form form);
