/*
 * The end of a rank's exported memory. CUDA forbids freeing it while a peer has it open, but destroying a
 * communicator is not collective. So a slab that is still held waits on a list, for a later attach or destroy
 * in this process, or for the process's end.
 */
#ifndef SHMCCL_CUDA_SLAB_H
#define SHMCCL_CUDA_SLAB_H

struct gpu;

/* Frees the rank's slab, or puts it on the list. */
void slab_retire(struct gpu *gpu);
void slabs_free_released(void);

#endif
