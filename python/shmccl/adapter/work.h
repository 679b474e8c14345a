// The c10d::Work handles that calls return: for a call on the host, for one on a stream, and for a batch.
#pragma once

#include "communicator.h"
#include "reported_failures.h"
#include "stream_watcher.h"
#include "tensors.h"
#include "timeouts.h"

#include <c10/core/Event.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

namespace shmccl
{

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using c10d::OpType;

// A call's type for PyTorch, and its title in the profiler.
struct CallKind {
    c10d::OpType type;
    const char *title;
};

// If Ctrl-C ended the wait, this raises Python's pending KeyboardInterrupt instead of `failure`.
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
        // The future's first callback completes the work. So the future is done when `wait` returns, and a
        // later callback can call `wait` without a deadlock.
        future_->addCallback([this](c10::ivalue::Future &done) { finish(done.exception_ptr()); }, false);
    }

    // For a call that has been queued, so that its duration leaves out the calls before it.
    void start()
    {
        started_ = Clock::now();
    }

    void end(const std::exception_ptr &failure)
    {
        ended_ = Clock::now();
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
        else if (!cv_.wait_until(lock, deadline_after(timeout), has_ended))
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

    // Once the program has the future, a failure counts as reported.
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

    // In milliseconds, with the wait for late peers.
    float getDuration() const override
    {
        check_has_ended(future_->completed());
        return std::chrono::duration<float, std::milli>(ended_ - started_).count();
    }

    // Not all versions of PyTorch have it.
    virtual bool hasFutureResult() const
    {
        return true;
    }

    // The flight recorder takes this for every call, so a failure does not count as reported by it.
    Future getFutureResult() override
    {
        Future result = make_result_future();
        future_->addCallback(
            [result](c10::ivalue::Future &done) { complete_result(result, done.hasError()); }, false);
        return result;
    }

  protected:
    static void check_has_ended(bool has_ended)
    {
        TORCH_CHECK_WITH(DistBackendError, has_ended,
                         "shmccl: the call has no duration until it has completed");
    }

    Tensors results_;
    Future future_;

  private:
    using Clock = std::chrono::steady_clock;

    Clock::time_point started_ = Clock::now();
    Clock::time_point ended_;
    std::atomic_bool has_given_future_ = false;
};

// How often Ctrl-C was pressed. The adapter's own waits watch it, since shmccl_interrupt does not end them.
inline std::atomic_uint interrupts;

// Returns false on a timeout, and throws on Ctrl-C. `has_ended` must block briefly, or this would spin.
template <typename Predicate> bool poll_until(milliseconds timeout, Predicate &&has_ended)
{
    unsigned earlier_interrupts = interrupts;
    auto deadline = deadline_after(timeout);
    while (!has_ended()) {
        TORCH_CHECK_WITH(DistBackendError, interrupts == earlier_interrupts, "shmccl: Ctrl-C ended a wait");
        if (std::chrono::steady_clock::now() >= deadline)
            return false;
    }
    return true;
}

// The timed wait of a work that has to be polled. Without a timeout this does nothing.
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

// As with NCCL, the future completes once the call is queued, and `wait` blocks only the current stream.
class StreamWork : public Work
{
  public:
    // Make it once the group's stream waits for the current one, and before the call is queued.
    StreamWork(int rank, CallKind kind, const Tensors &inputs, Tensors results,
               std::shared_ptr<StreamWatcher> watcher, bool is_timed)
        : Work(rank, kind, inputs, std::move(results), {watcher->stream.device()}),
          watcher_(std::move(watcher)),
          done_(std::make_shared<c10::Event>(c10::kCUDA, is_timed ? TIMED : c10::EventFlag::PYTORCH_DEFAULT))
    {
        if (is_timed)
            reached_.emplace(c10::kCUDA, TIMED).record(watcher_->stream);
    }

    // Call it while the group's stream is current. The future records an event on that stream only if it is
    // given storage on the device, so a call without results gives its inputs.
    void end_queued(const Tensors &inputs)
    {
        done_->record(watcher_->stream);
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
        if (done_->query())
            return true;
        if (!find_failure())
            return false;
        synchronize();
        return true;
    }

    void synchronize() override
    {
        done_->block(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(watcher_->stream.device()));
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

    float getDuration() const override
    {
        TORCH_CHECK_WITH(DistBackendError, reached_,
                         "shmccl: a call on CUDA tensors is timed only after the group's "
                         "_enable_collectives_timing(), or with TORCH_NCCL_ENABLE_TIMING=1");
        check_has_ended(done_->query());
        return float(reached_->elapsedTime(*done_));
    }

    bool hasFutureResult() const override
    {
        return StreamWatcher::is_available();
    }

    Future getFutureResult() override
    {
        TORCH_CHECK_NOT_IMPLEMENTED(hasFutureResult(), "shmccl: get_future_result() on CUDA tensors needs a "
                                                       "PyTorch that links the CUDA runtime dynamically");
        return watcher_->watch(done_);
    }

  private:
    static constexpr c10::EventFlag TIMED = c10::EventFlag::BACKEND_DEFAULT;

    std::exception_ptr find_failure() const
    {
        return watcher_->comm->failure();
    }

    std::shared_ptr<StreamWatcher> watcher_;
    std::shared_ptr<c10::Event> done_;
    std::optional<c10::Event> reached_; // if it is timed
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
        for (size_t index = completed_works_; index < works_.size(); completed_works_ = ++index)
            if (!works_[index]->isCompleted())
                return false;
        return true;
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
        auto deadline = deadline_after(timeout);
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

    // Stream calls run in order, so the last one's future stands for all of them. PyTorch runs its callback
    // with a current stream that waits for that call.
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

    // Messages of CPU tensors overlap, and all other calls follow each other.
    float getDuration() const override
    {
        float in_order = 0;
        float longest_message = 0;
        for (const WorkPtr &work : works_) {
            if (c10d::isP2POp(work->retrieveOpType()))
                longest_message = std::max(longest_message, work->getDuration());
            else
                in_order += work->getDuration();
        }
        return std::max(in_order, longest_message);
    }

  private:
    std::vector<WorkPtr> works_;
    std::atomic_size_t completed_works_ = 0; // at the front, which a poll need not ask again
};

} // namespace shmccl
