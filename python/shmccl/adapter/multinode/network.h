// The Gloo groups of a group that spans machines, and the running of calls on them.
//
// They fail together with the communicator: a failed collective aborts it, and once it has failed or is
// closed, a FailureWatch closes their connections. So a failure reaches every machine, and no wait inside
// Gloo outlasts it.
#pragma once

#include "../local_group.h"
#include "failure_watch.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace shmccl
{

using Gloo = c10::intrusive_ptr<c10d::Backend>;

// The memory of `dense` as a 1-D tensor that Gloo's threads may write, even if `dense` is a parameter or an
// inference tensor.
inline at::Tensor flat(const at::Tensor &dense, at::ScalarType type = at::kByte)
{
    c10::InferenceMode mode(false);
    int64_t width = c10::elementSize(type);
    return at::empty({0}, dense.options().dtype(type))
        .set_(dense.storage(), dense.storage_offset() * dense.element_size() / width,
              {int64_t(dense.nbytes()) / width}, {1});
}

// Returns once the work has succeeded or failed. It waits in short turns, so that Ctrl-C is noticed.
inline void wait_for_end(c10d::Work &work, milliseconds timeout)
{
    bool has_ended = poll_until(timeout, [&] {
        attempt(
            [&] { work.c10d::Work::wait(std::clamp(bounded(timeout), milliseconds(1), milliseconds(100))); });
        return work.c10d::Work::isCompleted();
    });
    TORCH_CHECK_WITH(DistBackendError, has_ended, "shmccl: a wait for Gloo timed out after ", timeout.count(),
                     " ms");
}

// Runs `function`, which calls Gloo, and turns its exceptions into DistBackendError. If the communicator has
// failed or is closed, that is the cause, and is raised instead.
template <typename Function> void through_gloo(const Communicator &comm, Function &&function)
{
    try {
        function();
    } catch (const std::exception &error) {
        shmccl_status status = comm.status();
        comm.check_open();
        check(status);
        if (dynamic_cast<const c10::DistBackendError *>(&error))
            throw;
        C10_THROW_ERROR(DistBackendError, c10::str("shmccl: Gloo failed between machines: ", error.what()));
    }
}

class Network
{
  public:
    const Gloo all_ranks;
    const Gloo leaders; // null except on a leader, the first rank of a machine

    Network(LocalGroup &local, Gloo all_ranks, Gloo leaders)
        : all_ranks(std::move(all_ranks)), leaders(std::move(leaders)), local_(local), comm_(local.comm()),
          watch_(comm_, [this] { disconnect_all(); })
    {
    }

    // Runs one of Gloo's collectives to its end: `start` takes the group and returns the work. Does nothing
    // if `gloo` is null, as `leaders` is on the other ranks.
    template <typename Start> void run(const Gloo &gloo, const Call &call, Start &&start)
    {
        if (!gloo)
            return;
        // What a failed call has left on a GPU must not reach the other machines, which would take it as
        // good. And Gloo pairs calls by their order, so one on a stream must not overtake those on the host.
        if (call.stream != SHMCCL_HOST) {
            check(shmccl_comm_synchronize(call.comm, call.stream));
            local_.follow_host_calls(call.comm);
        }
        check(shmccl_comm_status(call.comm));
        // Gloo's timeout is much the longer one, so that the error comes from wait_for_end even under load.
        milliseconds timeout = comm_->timeout();
        set_timeout(*gloo, timeout + std::chrono::minutes(1));
        try {
            through_gloo(*comm_, [&] {
                WorkPtr work = start(*gloo);
                wait_for_end(*work, timeout);
                work->wait();
            });
        } catch (const c10::Error &error) {
            fail_group(call.comm, error.msg());
        }
    }

    // Starts one of Gloo's sends or receives, whose buffer belongs to `call`, and a helper thread that ends
    // `work` with it. Its failure leaves the group intact, since a finished peer may leave a receive open.
    template <typename Start>
    void post(c10::intrusive_ptr<Work> work, std::shared_ptr<Call> call, Start &&start)
    {
        // messages_ needs a std::weak_ptr: a c10::weak_intrusive_ptr would keep the work's tensor alive.
        auto message = std::make_shared<WorkPtr>();
        through_gloo(*comm_, [&] {
            std::lock_guard lock(mutex_);
            check(shmccl_comm_status(call->comm));
            *message = start();
            if (messages_.size() >= next_sweep_) {
                std::erase_if(messages_, [](const auto &each) { return each.expired(); });
                next_sweep_ = 2 * messages_.size();
            }
            messages_.emplace_back(message);
        });
        HelperThreads::start([work, call, message, comm = comm_] {
            work->end(attempt([&] {
                through_gloo(*comm, [&] {
                    TORCH_CHECK((*message)->wait(LONGEST_TIMEOUT), "the message was dropped");
                });
                if (work->retrieveOpType() == c10d::OpType::RECVANYSOURCE)
                    work->source = (*message)->sourceRank();
                NoAutograd no_autograd;
                call->copy_back();
            }));
        });
    }

  private:
    static constexpr int UNUSED_TAG = 0x7f5a3c00;

    // Older releases of PyTorch have no such method.
    static void set_timeout(auto &gloo, milliseconds timeout)
    {
        if constexpr (requires { gloo.setTimeout(timeout); })
            gloo.setTimeout(timeout);
    }

    void disconnect_all()
    {
        std::unique_lock lock(mutex_);
        auto messages = std::move(messages_);
        lock.unlock();
        for (const Gloo &gloo : {all_ranks, leaders})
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

    LocalGroup &local_;
    const CommPtr comm_;
    std::mutex mutex_; // guards the next two
    std::vector<std::weak_ptr<WorkPtr>> messages_;
    size_t next_sweep_ = 0; // the length at which messages_ is next cleared of those that have ended
    FailureWatch watch_;    // last, since it uses the others until it is destroyed
};

} // namespace shmccl
