// One thread for all the groups that span machines, which notices when a communicator has failed. It runs
// only while there is one to watch.
#pragma once

#include "../communicator.h"

#include <functional>
#include <list>

namespace shmccl
{

// Calls `react` once: soon after the communicator has failed, or else when this is destroyed.
class FailureWatch
{
  public:
    FailureWatch(CommPtr comm, std::function<void()> react) : comm_(std::move(comm)), react_(std::move(react))
    {
        std::lock_guard lock(shared_.mutex);
        if (!shared_.has_thread)
            HelperThreads::start(run);
        shared_.has_thread = true;
        place_ = shared_.watches.insert(shared_.watches.end(), this);
    }
    FailureWatch(const FailureWatch &) = delete;

    ~FailureWatch()
    {
        std::unique_lock lock(shared_.mutex);
        shared_.changed.wait(lock, [this] { return shared_.reacting != this; });
        if (!place_)
            return;
        shared_.watches.erase(*place_);
        shared_.changed.notify_all();
        lock.unlock();
        react_();
    }

  private:
    using Watches = std::list<FailureWatch *>;

    struct Shared {
        std::mutex mutex; // guards the rest, and each watch's place_
        std::condition_variable changed;
        Watches watches;
        FailureWatch *reacting;
        bool has_thread;
    };

    static void run()
    {
        Shared &shared = *instance_;
        std::unique_lock lock(shared.mutex);
        while (!shared.watches.empty()) {
            auto failed = std::ranges::find_if(
                shared.watches, [](FailureWatch *watch) { return watch->comm_->status() != SHMCCL_OK; });
            if (failed == shared.watches.end()) {
                shared.changed.wait_for(lock, milliseconds(100), [&] { return shared.watches.empty(); });
                continue;
            }
            FailureWatch *watch = shared.reacting = *failed;
            shared.watches.erase(failed);
            watch->place_.reset();
            lock.unlock();
            watch->react_();
            lock.lock();
            shared.reacting = nullptr;
            shared.changed.notify_all();
        }
        shared.has_thread = false;
    }

    // A forked child leaves its parent's instance alone, and starts with an empty one.
    static void create_instance()
    {
        instance_ = new Shared();
    }

    static inline Shared *instance_; // never destroyed
    static inline const int registered_ =
        (create_instance(), pthread_atfork(nullptr, nullptr, create_instance));

    Shared &shared_ = *instance_;
    const CommPtr comm_;
    const std::function<void()> react_;
    std::optional<Watches::iterator> place_; // until it has reacted
};

} // namespace shmccl
