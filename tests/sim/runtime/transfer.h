/* The copy engines: operations that move or set bytes. The last chunk goes first, since CUDA promises no
 * order inside one copy. */
#pragma once

#include "runtime/engine.h"

typedef enum {
    END_REGION,   /* memory that CUDA knows; it is looked up again when the copy runs */
    END_PAGEABLE, /* any other host memory */
    END_STAGED,   /* a source in pageable memory that is read at once */
    END_VALUE,    /* a source whose address is the byte to set */
} transfer_end_kind;

typedef struct {
    transfer_end_kind kind;
    uint64_t address;
} transfer_end;

operation *transfer_create(int gpu, transfer_end destination, transfer_end source, size_t size);
