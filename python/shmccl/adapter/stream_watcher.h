// Completes the futures of getFutureResult, by which PyTorch's flight recorder learns that a call has ended.
#pragma once

#include "communicator.h"

#include <ATen/core/ivalue.h>
#include <c10/core/Event.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <dlfcn.h>

#include <deque>

namespace shmccl
{

using Future = c10::intrusive_ptr<c10::ivalue::Future>;

inline Future make_result_future()
{
    return c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get());
}

inline void complete_result(const Future &result, bool has_failed)
{
    result->markCompleted(int64_t(has_failed ? c10d::WorkResult::COMM_ERROR : c10d::WorkResult::SUCCESS));
}

// Polls the events of one group's stream calls, in order. Its thread runs only while there are some.
class StreamWatcher : public std::enable_shared_from_this<StreamWatcher>
{
  public:
    StreamWatcher(CommPtr comm, c10::Stream stream) : comm(std::move(comm)), stream(stream)
    {
    }

    static bool is_available()
    {
        return find_capture_mode_call() != nullptr;
    }

    // It keeps the event and not the Work, which would keep the call's tensors.
    Future watch(std::shared_ptr<const c10::Event> done)
    {
        Future result = make_result_future();
        std::lock_guard lock(mutex_);
        if (!is_running_)
            HelperThreads::start([self = shared_from_this()] { self->run(); });
        is_running_ = true;
        calls_.push_back({std::move(done), result});
        return result;
    }

    const CommPtr comm;
    const c10::Stream stream;

  private:
    struct WatchedCall {
        std::shared_ptr<const c10::Event> done;
        Future result;
    };

    using CaptureModeCall = int (*)(int *mode);
    static constexpr int RELAXED_CAPTURE_MODE = 2;

    // From PyTorch's own CUDA runtime, since the adapter is compiled without CUDA's headers.
    static CaptureModeCall find_capture_mode_call()
    {
        static void *library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
        static void *call = library ? dlsym(library, "cudaThreadExchangeStreamCaptureMode") : nullptr;
        return reinterpret_cast<CaptureModeCall>(call);
    }

    // Returns whether the call has failed. A failed call holds its stream, so its event may never complete.
    bool await(const c10::Event &done) const
    {
        while (comm->status() == SHMCCL_OK && !done.query())
            std::this_thread::sleep_for(milliseconds(1));
        return comm->status() != SHMCCL_OK;
    }

    // In any other capture mode, a query would invalidate a graph that another thread is capturing.
    void prepare_thread() const
    {
        c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(stream.device());
        int mode = RELAXED_CAPTURE_MODE;
        find_capture_mode_call()(&mode);
    }

    void run()
    {
        bool is_broken = attempt([&] { prepare_thread(); }) != nullptr;
        for (;;) {
            std::unique_lock lock(mutex_);
            is_running_ = !calls_.empty();
            if (!is_running_)
                return;
            WatchedCall call = std::move(calls_.front());
            calls_.pop_front();
            lock.unlock();
            bool has_failed = true;
            if (!is_broken)
                attempt([&] { has_failed = await(*call.done); });
            complete_result(call.result, has_failed);
        }
    }

    std::mutex mutex_; // guards the rest
    std::deque<WatchedCall> calls_;
    bool is_running_ = false;
};

} // namespace shmccl
