// The Gloo groups of a group that spans machines.
//
// They fail together with the communicator: a failed collective aborts it, and once it has failed or is
// closed, their connections are cut. So a failure reaches every machine, and no wait inside Gloo outlasts it.
#pragma once

#include "work.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <condition_variable>

namespace shmccl
{

using Gloo = c10::intrusive_ptr<c10d::Backend>;

// Returns once the work has ended, in whatever way.
inline void wait_for_end(c10d::Work &work, milliseconds timeout)
{
    bool has_ended = poll_until(timeout, [&] {
        attempt([&] { work.c10d::Work::wait(std::min(timeout, milliseconds(100))); });
        return work.c10d::Work::isCompleted();
    });
    TORCH_CHECK_WITH(DistBackendError, has_ended, "shmccl: a wait for Gloo timed out after ", timeout.count(),
                     " ms");
}

inline milliseconds timeout_of(const shmccl_comm *comm)
{
    return std::chrono::ceil<milliseconds>(std::chrono::duration<double>(shmccl_comm_timeout(comm)));
}

// Runs a step that involves Gloo. If the communicator has failed, that is why the step did.
template <typename Step> void through_gloo(const std::weak_ptr<shmccl_comm> &owner, Step &&step)
{
    try {
        step();
    } catch (const std::exception &error) {
        Comm comm = owner.lock();
        TORCH_CHECK_WITH(DistBackendError, comm, "shmccl: this process group has been destroyed");
        check(shmccl_comm_status(comm.get()));
        if (dynamic_cast<const c10::DistBackendError *>(&error))
            throw;
        C10_THROW_ERROR(DistBackendError, c10::str("shmccl: Gloo failed between machines: ", error.what()));
    }
}

// A thread ends it, since Gloo's own work ends only in a wait. As on one machine, the group's timeout counts
// only while someone waits.
class NetworkMessageWork : public Work
{
  public:
    NetworkMessageWork(int rank, CallKind kind, const at::Tensor &tensor, milliseconds group_timeout)
        : Work(rank, kind, {tensor}, {tensor}), group_timeout_(group_timeout)
    {
    }

    bool wait(milliseconds timeout = kNoTimeout) override
    {
        if (auto failure =
                attempt([&] { wait_for_end(*this, timeout == kNoTimeout ? group_timeout_ : timeout); }))
            raise_failure(failure);
        return Work::wait();
    }

  private:
    milliseconds group_timeout_;
};

class Network
{
  public:
    const Gloo whole;
    const Gloo leaders; // only on the first rank of a machine

    // It must go before `comm` does.
    Network(const Comm &comm, Gloo whole, Gloo leaders)
        : whole(std::move(whole)), leaders(std::move(leaders)), comm_(comm),
          watcher_(&Network::watch, this, comm.get())
    {
    }

    ~Network()
    {
        std::unique_lock lock(mutex_);
        is_closed_ = true;
        lock.unlock();
        closed_.notify_one();
        watcher_.join();
    }

    // `start` returns the work of one of Gloo's collectives.
    template <typename Start> void run(const Call &call, Start &&start)
    {
        try {
            through_gloo(comm_, [&] {
                WorkPtr work = start();
                wait_for_end(*work, timeout_of(call.comm));
                work->wait();
            });
        } catch (const c10::Error &error) {
            fail_group(call.comm, error.msg());
        }
    }

    // `start` returns the work of one of Gloo's messages, whose buffer belongs to `call`. Its failure is
    // its own, since a peer that has finished may leave a receive open.
    template <typename Start>
    void post(c10::intrusive_ptr<Work> work, std::shared_ptr<Call> call, Start &&start)
    {
        // A weak pointer of PyTorch's kind would keep the work's members, and so the tensor.
        auto message = std::make_shared<WorkPtr>();
        through_gloo(comm_, [&] {
            std::lock_guard lock(mutex_);
            check(shmccl_comm_status(call->comm));
            *message = start();
            std::erase_if(messages_, [](const auto &each) { return each.expired(); });
            messages_.emplace_back(message);
        });
        HelperThreads::start([work, call, message, comm = comm_] {
            work->end(attempt([&] {
                through_gloo(comm,
                             [&] { TORCH_CHECK((*message)->wait(FOREVER), "the message was dropped"); });
                if (work->retrieveOpType() == c10d::OpType::RECVANYSOURCE)
                    work->source = (*message)->sourceRank();
                NoAutograd no_autograd;
                call->copy_back();
            }));
        });
    }

  private:
    static constexpr std::chrono::years FOREVER{1};
    static constexpr int UNUSED_TAG = 0x7f5a3c00;

    void watch(const shmccl_comm *comm)
    {
        std::unique_lock lock(mutex_);
        while (!is_closed_ && shmccl_comm_status(comm) == SHMCCL_OK)
            closed_.wait_for(lock, milliseconds(100));
        auto messages = std::move(messages_);
        lock.unlock();
        for (const Gloo &gloo : {whole, leaders})
            if (gloo)
                disconnect(*gloo);
        for (const auto &each : messages)
            if (auto message = each.lock())
                (*message)->abort();
    }

    // Gloo has no abort, but it closes its connections when a receive times out. It has a set of them for
    // each interface, which the tag chooses.
    static void disconnect(c10d::Backend &gloo)
    {
        const char *interfaces = getenv("GLOO_SOCKET_IFNAME");
        int sets = 1 + std::ranges::count(std::string_view(interfaces ? interfaces : ""), ',');
        Tensors nothing{at::empty({1}, at::kByte)};
        for (int set : c10::irange(sets))
            attempt([&] { gloo.recvAnysource(nothing, UNUSED_TAG + set)->wait(milliseconds(1)); });
    }

    const std::weak_ptr<shmccl_comm> comm_;
    std::mutex mutex_; // guards the next three
    std::condition_variable closed_;
    bool is_closed_ = false;
    std::vector<std::weak_ptr<WorkPtr>> messages_;
    std::thread watcher_;
};

} // namespace shmccl
