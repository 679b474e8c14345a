// The handles that calls return: for a call on the host, for one on a stream, and for several.
#pragma once

#include "communicator.h"
#include "reported_failures.h"

#include <c10/core/Event.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

namespace shmccl
{

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using Future = c10::intrusive_ptr<c10::ivalue::Future>;
using c10d::OpType;
using std::chrono::milliseconds;

// How PyTorch knows a call. The title is for its profiler.
struct CallKind {
    c10d::OpType type;
    const char *title;
};

template <typename Function> std::exception_ptr attempt(Function &&function)
{
    try {
        function();
        return nullptr;
    } catch (const std::exception &) {
        return std::current_exception();
    }
}

inline std::exception_ptr failure_of(shmccl_status status)
{
    return attempt([&] { check(status); });
}

// A wait that Ctrl-C has ended raises KeyboardInterrupt, which Python has kept pending.
[[noreturn]] inline void raise_failure(const std::exception_ptr &failure)
{
    ReportedFailures::record(failure);
    pybind11::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0)
        throw pybind11::error_already_set();
    std::rethrow_exception(failure);
}

[[noreturn]] inline void raise_wait_timeout(milliseconds timeout)
{
    C10_THROW_ERROR(DistBackendError,
                    c10::str("shmccl: wait() timed out after ", timeout.count(), " ms; the call goes on"));
}

class Work : public c10d::Work
{
  public:
    int source = -1; // of a receive; set before it ends

    Work(int rank, CallKind kind, const Tensors &inputs, Tensors results,
         std::vector<c10::Device> devices = {})
        : c10d::Work(rank, kind.type, kind.title, inputs), results_(std::move(results)),
          future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices)))
    {
        // The first callback ends the waits: they find the future done, and a later callback may be one.
        future_->addCallback([this](c10::ivalue::Future &done) { finish(done.exception_ptr()); }, false);
    }

    void end(const std::exception_ptr &failure)
    {
        if (failure && has_given_future_)
            ReportedFailures::record(failure);
        if (failure)
            future_->setError(failure);
        else
            future_->markCompleted(results_);
    }

    std::exception_ptr exception() const override
    {
        return ReportedFailures::record(future_->exception_ptr());
    }

    bool isSuccess() const override
    {
        return !exception();
    }

    bool isCompleted() override
    {
        return future_->completed();
    }

    bool wait(milliseconds timeout = kNoTimeout) override
    {
        std::unique_lock lock(mutex_);
        auto has_ended = [this] { return completed_; };
        if (timeout == kNoTimeout)
            cv_.wait(lock, has_ended);
        else if (!cv_.wait_for(lock, timeout, has_ended))
            raise_wait_timeout(timeout);
        lock.unlock();
        if (exception_)
            raise_failure(exception_);
        synchronize();
        return true;
    }

    Tensors result() override
    {
        return results_;
    }

    // Whoever takes the future finds a failure there.
    Future getFuture() override
    {
        has_given_future_ = true;
        ReportedFailures::record(future_->exception_ptr());
        return future_;
    }

    int sourceRank() const override
    {
        return source;
    }

  protected:
    Tensors results_;
    Future future_;

  private:
    std::atomic_bool has_given_future_ = false;
};

// Counts Ctrl-C, for the waits that are not the library's.
inline std::atomic_uint interrupts;

// Asks until the answer is yes, and returns false if the time is up first. `has_ended` takes a moment.
template <typename Predicate> bool poll_until(milliseconds timeout, Predicate &&has_ended)
{
    unsigned earlier_interrupts = interrupts;
    auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!has_ended()) {
        TORCH_CHECK_WITH(DistBackendError, interrupts == earlier_interrupts, "shmccl: Ctrl-C ended a wait");
        if (std::chrono::steady_clock::now() >= deadline)
            return false;
    }
    return true;
}

// For a work that has to be asked whether it has ended. Without a timeout this does nothing.
inline void poll(c10d::Work &work, milliseconds timeout)
{
    auto has_ended = [&] {
        return work.isCompleted() || (std::this_thread::sleep_for(std::chrono::microseconds(200)), false);
    };
    std::exception_ptr failure = attempt([&] {
        if (timeout != kNoTimeout && !poll_until(timeout, has_ended))
            raise_wait_timeout(timeout);
    });
    if (failure)
        raise_failure(failure);
}

// As NCCL's: it and its future end once the call is queued, and a wait holds up the current stream only.
class StreamWork : public Work
{
  public:
    StreamWork(int rank, CallKind kind, const Tensors &inputs, Tensors results, c10::Stream stream,
               CommPtr comm)
        : Work(rank, kind, inputs, std::move(results), {stream.device()}), stream_(stream),
          comm_(std::move(comm))
    {
    }

    // The communication stream is current. The future records that only if it is given memory on the device.
    void end_queued(const Tensors &inputs)
    {
        done_.record(stream_);
        std::vector<c10::ivalue::Future::WeakStorage> storages;
        for (const at::Tensor &tensor : results_.empty() ? inputs : results_)
            storages.push_back(tensor.storage().getWeakStorageImpl());
        future_->markCompleted(results_, std::move(storages));
    }

    // Any failure of the communicator, since the library does not tell which calls had ended before it.
    std::exception_ptr exception() const override
    {
        return ReportedFailures::record(find_failure());
    }

    // A failed call holds its stream and so never completes. It counts as ended, and holds the current stream
    // too, since the caller may now use the tensors there without a wait.
    bool isCompleted() override
    {
        if (done_.query())
            return true;
        if (!find_failure())
            return false;
        synchronize();
        return true;
    }

    void synchronize() override
    {
        done_.block(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(stream_.device()));
        c10d::Work::synchronize();
    }

    void blockCurrentStream()
    {
        synchronize();
    }

    bool wait(milliseconds timeout = kNoTimeout) override
    {
        poll(*this, timeout);
        Work::wait();
        if (std::exception_ptr failure = find_failure())
            raise_failure(failure);
        return true;
    }

  private:
    std::exception_ptr find_failure() const
    {
        return failure_of(comm_->status());
    }

    c10::Stream stream_;
    c10::Event done_{c10::kCUDA};
    CommPtr comm_;
};

// The calls between startCoalescing and endCoalescing.
class BatchWork : public c10d::Work
{
  public:
    BatchWork(int rank, std::vector<WorkPtr> works)
        : c10d::Work(rank, c10d::OpType::COALESCED), works_(std::move(works))
    {
    }

    bool isCompleted() override
    {
        return std::all_of(works_.begin(), works_.end(),
                           [](const WorkPtr &work) { return work->isCompleted(); });
    }

    std::exception_ptr exception() const override
    {
        for (const WorkPtr &work : works_)
            if (std::exception_ptr failure = work->exception())
                return failure;
        return nullptr;
    }

    bool isSuccess() const override
    {
        return !exception();
    }

    void synchronize() override
    {
        for (const WorkPtr &work : works_)
            work->synchronize();
    }

    void blockCurrentStream()
    {
        wait();
    }

    bool wait(milliseconds timeout = kNoTimeout) override
    {
        auto deadline = std::chrono::steady_clock::now() + timeout;
        for (const WorkPtr &work : works_) {
            auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
            work->wait(timeout == kNoTimeout ? timeout : std::max(left, milliseconds(1)));
        }
        return true;
    }

    Tensors result() override
    {
        Tensors results;
        for (const WorkPtr &work : works_)
            std::ranges::copy(work->result(), std::back_inserter(results));
        return results;
    }

    // Stream calls run in order, so the last stands for all. Its callback runs on a stream that follows it.
    Future getFuture() override
    {
        c10::List<Future> on_host(c10::FutureType::create(c10::ListType::ofTensors()));
        Future on_stream;
        for (const WorkPtr &work : works_) {
            Future future = work->getFuture();
            if (future->devices().empty())
                on_host.push_back(future);
            else
                on_stream = future;
        }
        Future hosts_done = c10::collectAll(on_host);
        Future all = (on_stream ? on_stream : hosts_done)->createInstance(c10::ListType::ofTensors());
        hosts_done->addCallback([all, on_stream, results = result()](c10::ivalue::Future &done) {
            if (done.hasError())
                all->setError(done.exception_ptr());
            else if (on_stream)
                on_stream->addCallback(
                    [all, results](c10::ivalue::Future &) { all->markCompleted(results); });
            else
                all->markCompleted(results);
        });
        return all;
    }

  private:
    std::vector<WorkPtr> works_;
};

} // namespace shmccl
