// The library's communicator, shared between threads, of which one may close it while others are in calls.
//
// A call holds a Use, and `close` waits until none is left. It aborts the calls that it finds, so its wait is
// short. It destroys the communicator under the lock that hands out Uses, so a thread that is refused one
// knows that the library is done with all requests. Nothing under that lock takes the GIL.
#pragma once

#include "errors.h"
#include "threads.h"
#include "timeouts.h"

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

    // This and the next two are no Use, so they never make `close` abort, and they keep their last answers
    // once it is closed.
    shmccl_status status() const
    {
        auto lock = take_lock_if_open();
        return is_closed_ ? last_status_ : shmccl_comm_status(comm_);
    }

    // Null if there is none.
    std::exception_ptr failure() const
    {
        auto lock = take_lock_if_open();
        return is_closed_ ? last_failure_ : failure_of(shmccl_comm_status(comm_));
    }

    milliseconds timeout() const
    {
        auto lock = take_lock_if_open();
        return from_seconds(is_closed_ ? last_timeout_ : shmccl_comm_timeout(comm_));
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
        // Dropping the messages that are still open is no failure of the group.
        last_status_ = shmccl_comm_status(comm_);
        last_failure_ = failure_of(last_status_);
        last_timeout_ = shmccl_comm_timeout(comm_);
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

    // `close` may hold the lock for long, while it destroys the communicator.
    std::unique_lock<std::mutex> take_lock_if_open() const
    {
        return is_closed_ ? std::unique_lock<std::mutex>() : take_lock();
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
    shmccl_status last_status_ = SHMCCL_OK; // these three are constant once it is closed
    std::exception_ptr last_failure_;
    double last_timeout_ = 0;
};

using CommPtr = std::shared_ptr<Communicator>;

} // namespace shmccl
