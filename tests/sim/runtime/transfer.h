/* The copy engines: operations that move or set bytes. The last row and the last chunk go first, since CUDA
 * promises no order inside one copy. */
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
    size_t pitch; /* from one row to the next */
} transfer_end;

/* A plain copy has one row. */
typedef struct {
    size_t width, rows;
} transfer_shape;

operation *transfer_create(int gpu, transfer_end destination, transfer_end source, transfer_shape shape);
