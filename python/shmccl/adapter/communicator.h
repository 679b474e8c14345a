// The library's communicator, shared between threads, of which one may close it while others are in calls.
//
// A call holds a Use, and `close` waits until none is left. It aborts the calls that it finds, so its wait is
// short. It destroys the communicator under the lock that hands out Uses, so a thread that is refused one
// knows that the library is done with all requests. Nothing under that lock takes the GIL.
#pragma once

#include "threads.h"

#include <shmccl/shmccl.h>

#include <c10/util/Exception.h>

namespace shmccl
{

class Communicator
{
    struct Release {
        Communicator *owner;

        void operator()(shmccl_comm *) const
        {
            auto lock = owner->take_lock();
            if (lock && --owner->uses_ == 0)
                owner->unused_.notify_all();
        }
    };

  public:
    // A thread must drop its Use before it runs a future's callbacks, which may close the group.
    using Use = std::unique_ptr<shmccl_comm, Release>;

    explicit Communicator(shmccl_comm *comm) : comm_(comm)
    {
    }

    ~Communicator()
    {
        if (!is_closed_)
            shmccl_comm_destroy(comm_);
    }

    // Null once it is closed.
    Use try_use()
    {
        auto lock = take_lock();
        if (is_closed_)
            return nullptr;
        if (lock)
            uses_++;
        return Use(comm_, Release{this});
    }

    Use use()
    {
        Use use = try_use();
        if (!use)
            check_open();
        return use;
    }

    bool is_closed() const
    {
        return is_closed_;
    }

    void check_open() const
    {
        TORCH_CHECK_WITH(DistBackendError, !is_closed_, "shmccl: this process group has been destroyed");
    }

    bool is_inherited() const
    {
        return process_.is_inherited();
    }

    // SHMCCL_OK once it is destroyed. This is no Use, so it never makes `close` abort.
    shmccl_status status() const
    {
        auto lock = take_lock();
        return comm_ ? shmccl_comm_status(comm_) : SHMCCL_OK;
    }

    void abort()
    {
        auto lock = take_lock();
        shmccl_comm_abort(comm_);
    }

    // Returns whether it aborted.
    bool abort_if_in_use()
    {
        auto lock = take_lock();
        return lock && abort_calls();
    }

    // Without `should_destroy` the library's communicator stays, with any streams that it holds.
    void close(bool should_destroy)
    {
        auto lock = take_lock();
        while (lock && uses_ > 0) {
            abort_calls();
            unused_.wait(lock);
        }
        is_closed_ = true;
        if (should_destroy)
            shmccl_comm_destroy(std::exchange(comm_, nullptr));
    }

  private:
    // A forked child takes no lock and counts no Uses: the library refuses all its calls.
    std::unique_lock<std::mutex> take_lock() const
    {
        return is_inherited() ? std::unique_lock<std::mutex>() : std::unique_lock(mutex_);
    }

    // A communicator that has failed ends its waits by itself, and an abort would release its streams.
    bool abort_calls()
    {
        bool should_abort = uses_ > 0 && shmccl_comm_status(comm_) == SHMCCL_OK;
        if (should_abort)
            shmccl_comm_abort(comm_);
        return should_abort;
    }

    const ForkDetector process_;
    std::atomic_bool is_closed_ = false; // written under the lock
    mutable std::mutex mutex_;           // guards the rest
    std::condition_variable unused_;
    int uses_ = 0;
    shmccl_comm *comm_;
};

using CommPtr = std::shared_ptr<Communicator>;

} // namespace shmccl
