// The adapter's helper threads, and how objects that involve threads notice a fork.
#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace shmccl
{

// A forked child has none of its parent's other threads, so it must not wait for them or for their locks.
// Unlike getpid, asking costs no system call.
class ForkDetector
{
  public:
    // Whether this object was made by an ancestor of this process.
    bool is_inherited() const
    {
        return forks_at_creation_ != forks_;
    }

  private:
    static inline unsigned forks_;
    static inline const int registered_ = pthread_atfork(nullptr, nullptr, [] { forks_++; });
    unsigned forks_at_creation_ = forks_;
};

// Threads that each run one blocking task. They may run Python's callbacks, so the exit joins them.
//
// A thread that has finished its task joins the one that finished before it, and join_all joins the last. So
// finished threads do not pile up, and `start`, whose caller may hold the GIL, never waits for one.
class HelperThreads
{
  public:
    template <typename Task> static void start(Task task)
    {
        // The task is never destroyed under the lock, since freeing a tensor may take the GIL.
        auto owned = std::make_unique<Task>(std::move(task));
        HelperThreads &self = *instance_;
        std::lock_guard lock(self.mutex_);
        std::thread thread([&self, task = owned.get()] {
            (*task)();
            delete task;
            self.retire_this_thread();
        });
        owned.release();
        self.running_.emplace(thread.get_id(), std::move(thread));
    }

    // The caller must not hold the GIL.
    static void join_all()
    {
        HelperThreads &self = *instance_;
        std::unique_lock lock(self.mutex_);
        self.retired_.wait(lock, [&] { return self.running_.empty(); });
        std::thread last = std::move(self.last_retired_);
        lock.unlock();
        if (last.joinable())
            last.join();
    }

  private:
    void retire_this_thread()
    {
        std::unique_lock lock(mutex_);
        auto entry = running_.extract(std::this_thread::get_id());
        std::thread previous = std::exchange(last_retired_, std::move(entry.mapped()));
        retired_.notify_all();
        lock.unlock();
        if (previous.joinable())
            previous.join();
    }

    // A forked child leaves its parent's instance alone, and starts with an empty one.
    static void create_instance()
    {
        instance_ = new HelperThreads;
    }

    static inline HelperThreads *instance_; // never destroyed
    static inline const int registered_ =
        (create_instance(), pthread_atfork(nullptr, nullptr, create_instance));

    std::mutex mutex_; // guards the rest
    std::condition_variable retired_;
    std::map<std::thread::id, std::thread> running_;
    std::thread last_retired_;
};

} // namespace shmccl
