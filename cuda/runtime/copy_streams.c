#include "cuda/runtime/copy_streams.h"

#include "base/self.h"

#include <stdlib.h>
#include <sys/queue.h>

/* All but `streams` is under self_lock. */
struct copy_streams {
    LIST_ENTRY(copy_streams) link;
    uint64_t process; /* a forked child inherits the list, but not the streams */
    int device;
    int user_count;
    cudaStream_t streams[COPY_CHANNEL_COUNT];
    const struct stream_user *last_user; /* NULL if they are idle */
    cudaStream_t last_stream;            /* of its call */
    bool is_borrowed;
};

static LIST_HEAD(, copy_streams) all_shared;

/* Takes the device's streams. If it has none yet, `spare` becomes those, unless it is NULL. */
static struct copy_streams *find_or_add(int device, struct copy_streams *spare)
{
    self_lock();
    struct copy_streams *shared = LIST_FIRST(&all_shared);
    while (shared && (shared->device != device || shared->process != self_token_now))
        shared = LIST_NEXT(shared, link);
    if (!shared && (shared = spare))
        LIST_INSERT_HEAD(&all_shared, shared, link);
    if (shared)
        shared->user_count++;
    self_unlock();
    return shared;
}

static void destroy(struct copy_streams *shared)
{
    cuda_destroy_streams(shared->streams, COPY_CHANNEL_COUNT);
    free(shared);
}

shmccl_status copy_streams_open(int device, struct stream_user *user)
{
    if ((user->shared = find_or_add(device, NULL)))
        return SHMCCL_OK;
    struct copy_streams *made = malloc(sizeof *made);
    if (!made)
        return error_system("cannot allocate the copy streams of device %d", device);
    *made = (struct copy_streams){.process = self_token_now, .device = device};
    shmccl_status status = cuda_create_streams(made->streams, COPY_CHANNEL_COUNT);
    user->shared = status == SHMCCL_OK ? find_or_add(device, made) : NULL;
    if (user->shared != made)
        destroy(made);
    return status;
}

void copy_streams_close(struct stream_user *user)
{
    struct copy_streams *shared = user->shared;
    if (!shared)
        return;
    self_lock();
    bool is_last_user = shared->last_user == user;
    shared->is_borrowed |= is_last_user;
    self_unlock();
    for (int index = 0; is_last_user && index < COPY_CHANNEL_COUNT; index++)
        cudaStreamSynchronize(shared->streams[index]);
    self_lock();
    if (is_last_user) {
        shared->last_user = NULL;
        shared->is_borrowed = false;
    }
    bool is_unused = --shared->user_count == 0;
    if (is_unused)
        LIST_REMOVE(shared, link);
    self_unlock();
    if (is_unused)
        destroy(shared);
}

void copy_streams_abandon(struct stream_user *user)
{
    self_lock();
    if (user->shared && user->shared->last_user == user) {
        user->shared->last_user = NULL;
        user->shared->is_borrowed = true;
    }
    self_unlock();
}

const cudaStream_t *copy_streams_borrow(struct stream_user *user, cudaStream_t stream)
{
    struct copy_streams *shared = user->shared;
    self_lock();
    const struct stream_user *last = shared->last_user;
    bool is_ordered = last == user || (stream == shared->last_stream && stream != cudaStreamPerThread);
    bool is_free = !shared->is_borrowed && (!last || is_ordered || last->is_idle(last));
    if (is_free) {
        shared->is_borrowed = true;
        shared->last_user = user;
        shared->last_stream = stream;
    }
    self_unlock();
    return is_free ? shared->streams : NULL;
}

void copy_streams_give_back(struct stream_user *user)
{
    self_lock();
    user->shared->is_borrowed &= user->shared->last_user != user;
    self_unlock();
}
