/* The driver's virtual memory management, as far as making one mapping of a whole allocation. */
#pragma once

/* NULL if the symbol names none of these functions. */
void *virtual_memory_function(const char *symbol);
