#pragma once

#include "host/reduce/reduce.h"

extern const struct reduce_table reducers_wide;
