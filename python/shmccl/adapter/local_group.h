// This rank's membership in the part of a process group that is on its machine. It owns the communicator, the
// worker that orders the calls on CPU tensors, and the stream for those on CUDA tensors.
#pragma once

#include "message.h"

#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/Utils.hpp>
#include <torch/csrc/utils/pybind.h>

#include <set>

namespace shmccl
{

// What a call does, once it is its turn on the worker or the stream.
using Body = std::function<void(Call &)>;

class LocalGroup : public std::enable_shared_from_this<LocalGroup>
{
  public:
    const int rank;
    const int size;
    std::shared_ptr<void> network; // of a group that spans machines; `close` frees it once no call is left
    std::atomic_bool is_timed = c10d::getCvarBool({"TORCH_NCCL_ENABLE_TIMING"}, false);

    // The list of open groups shares it, so that it outlives an owner that goes while `close_all` is at work.
    static std::shared_ptr<LocalGroup> open(const std::string &job, int rank, int size, milliseconds timeout)
    {
        auto group = std::make_shared<LocalGroup>(job, rank, size, timeout);
        pybind11::gil_scoped_acquire gil;
        open_groups().insert(group);
        return group;
    }

    LocalGroup(const std::string &job, int rank, int size, milliseconds timeout) : rank(rank), size(size)
    {
        shmccl_config *config;
        check(shmccl_config_create(&config));
        std::unique_ptr<shmccl_config, void (*)(shmccl_config *)> owner(config, shmccl_config_destroy);
        check(shmccl_config_set_default(config, "timeout",
                                        (std::to_string(bounded(timeout).count()) + "ms").c_str()));
        // PyTorch checks no status after a stream call, so work behind a failed one must not run.
        check(shmccl_config_set_default(config, "on_failure", "stop"));
        shmccl_comm *made;
        check(shmccl_comm_init(job.c_str(), rank, size, config, &made));
        comm_ = std::make_shared<Communicator>(made);
        shmccl_worker *worker;
        check(shmccl_worker_create(&worker));
        worker_.reset(worker, destroy_worker);
    }
    LocalGroup(const LocalGroup &) = delete;

    // Runs at exit, with the GIL. It ends all threads first, since one that took the GIL while the
    // interpreter is finalizing would crash the process.
    static void close_all()
    {
        while (!open_groups().empty()) {
            std::shared_ptr<LocalGroup> group = *open_groups().begin();
            group->close(false);
            // Another thread may still be closing it.
            while (!group->is_closed_) {
                pybind11::gil_scoped_release released;
                std::this_thread::sleep_for(milliseconds(1));
            }
        }
        pybind11::gil_scoped_release released;
        HelperThreads::join_all();
    }

    const CommPtr &comm() const
    {
        return comm_;
    }

    void abort()
    {
        is_aborted_ = true;
        comm_->abort();
    }

    // For a program that asks, and so is told of a failure.
    shmccl_status status() const
    {
        shmccl_status status = comm_->status();
        if (status != SHMCCL_OK)
            ReportedFailures::record(comm_->failure());
        return status;
    }

    // The owner must call this before it is destroyed. Any thread may, also in a future's callback.
    //
    // Stream calls are finished, since even a blocking call may have left one, and open messages are dropped.
    // An explicit close, which the program asked for, also finishes the host collectives, and raises a
    // failure that the program has missed. Any other close aborts them, and streams that are held stay so.
    void close(bool is_explicit)
    {
        // Python may be gone by now, so this comes before the GIL.
        if (is_closed_)
            return;
        pybind11::gil_scoped_acquire gil;
        // In a forked child, the threads that were closing it do not exist.
        if (comm_->is_inherited())
            closers_ = 0;
        if (is_closed_ || (closers_ > 0 && is_explicit))
            return;
        bool is_first = closers_++ == 0 && !comm_->is_closed();
        std::shared_ptr<shmccl_worker> worker = worker_;
        std::exception_ptr failure;
        {
            // The threads that this waits for need the GIL to run callbacks and to free tensors.
            pybind11::gil_scoped_release released;
            finish_host_calls(worker.get(), is_explicit);
            if (is_first)
                failure = release(is_explicit);
            worker.reset();
        }
        if (--closers_ == 0) {
            is_closed_ = true;
            open_groups().erase(shared_from_this());
        }
        if (failure && is_explicit && !ReportedFailures::covers(failure))
            raise_failure(failure);
    }

    // Waits for the calls on CPU tensors that come before a call of this thread. The caller holds a Use.
    void follow_host_calls(shmccl_comm *comm)
    {
        check_given(shmccl_worker_run(worker_.get(), do_nothing, nullptr), comm);
    }

    // Runs `body` on the tensors' device. `inputs` and `results` must hold all the tensors that it uses.
    WorkPtr launch(CallKind kind, const Tensors &inputs, const Tensors &results, bool is_async, Body body)
    {
        TORCH_CHECK_VALUE(!inputs.empty() || !results.empty(), "shmccl: the call has no tensor");
        c10::Device device = (inputs.empty() ? results : inputs)[0].device();
        for (const Tensors *tensors : {&inputs, &results})
            for (const at::Tensor &tensor : *tensors) {
                check_dense(tensor);
                TORCH_CHECK_VALUE(tensor.device() == device, "shmccl: one call has tensors on ",
                                  tensor.device(), " and on ", device);
            }
        // A stream call is made even after a failure, so that the library holds back the work behind it.
        if (!device.is_cpu())
            return launch_on_stream(kind, inputs, results, is_async, body, device);
        if (!comm_->is_closed() && comm_->status() != SHMCCL_OK)
            raise_failure(comm_->failure());
        return launch_on_host(kind, inputs, results, is_async, std::move(body));
    }

    WorkPtr launch_on_host(CallKind kind, const Tensors &inputs, const Tensors &results, bool is_async,
                           Body body)
    {
        Job job{comm_->use(), nullptr, std::move(body), nullptr, &has_failed_call_};
        // The job's Use ends with its body, so the group may close while this thread is still in the worker.
        std::shared_ptr<shmccl_worker> worker = worker_;
        // As with NCCL, a blocking call returns no Work, since making one takes longer than a small
        // collective. But timing, the profiler and the functional collectives know a call only by its Work.
        if (is_async || is_timed || at::hasCallbacks() || c10d::allow_inflight_collective_as_graph_input())
            job.work = c10::make_intrusive<Work>(rank, kind, inputs, results);
        WorkPtr work = job.work;
        if (is_async) {
            auto posted = std::make_unique<Job>(std::move(job));
            shmccl_comm *comm = posted->comm.get();
            check_given(shmccl_worker_post(worker.get(), Job::run, Job::end_posted, posted.get()), comm);
            posted.release();
            return work;
        }
        shmccl_comm *comm = job.comm.get();
        check_given(shmccl_worker_run(worker.get(), Job::run, &job), comm);
        if (job.work)
            job.work->end(job.failure);
        if (job.failure)
            raise_failure(job.failure);
        return work;
    }

    WorkPtr start_message(CallKind kind, const at::Tensor &tensor, int peer, int tag)
    {
        OrphanedMessages::free_some_ended();
        return c10::make_intrusive<MessageWork>(rank, kind, tensor, peer, tag, comm_);
    }

    WorkPtr receive_from_any(CallKind kind, const at::Tensor &tensor, int tag)
    {
        auto work = c10::make_intrusive<Work>(rank, kind, Tensors{tensor}, Tensors{tensor});
        Body body = [tensor, tag, source = &work->source](Call &call) {
            check(shmccl_recv_any(call.output(tensor).data_ptr(), count_of(tensor), dtype_of(tensor), tag,
                                  call.comm, source));
        };
        HelperThreads::start(
            [job = Job{comm_->use(), work, std::move(body), nullptr, &has_failed_call_}]() mutable {
                Job::run(&job);
                job.work->end(job.failure);
            });
        return work;
    }

    // Binds the group to a GPU. The first call is collective. PyTorch creates the stream, since its caching
    // allocator has to know it.
    void attach(c10::Device device)
    {
        std::lock_guard lock(stream_mutex_);
        if (!stream_) {
            pybind11::gil_scoped_acquire gil;
            auto made = pybind11::module::import("torch.cuda").attr("Stream")(int(device.index()), -1);
            auto stream =
                c10::Stream::unpack3(made.attr("stream_id").cast<int64_t>(), device.index(), c10::kCUDA);
            raw_stream_ = reinterpret_cast<shmccl_stream>(made.attr("cuda_stream").cast<uintptr_t>());
            pybind11::gil_scoped_release released;
            auto use = comm_->use();
            shmccl_status status = shmccl_comm_attach_device(use.get(), device.index());
            bool lacks_peer = status == SHMCCL_ERR_TIMEOUT || status == SHMCCL_ERR_PEER_LOST;
            const char *advice = ". Without device_id, all ranks of a group must take part in its first "
                                 "call on CUDA tensors";
            if (status != SHMCCL_OK)
                std::rethrow_exception(
                    ReportedFailures::record(attempt([&] { check(status, lacks_peer ? advice : ""); })));
            watcher_ = std::make_shared<StreamWatcher>(comm_, stream);
            stream_ = stream;
        }
        TORCH_CHECK_VALUE(stream_->device() == device, "shmccl: this rank uses ", stream_->device(),
                          " in this process group, but a tensor is on ", device);
    }

    // Waits for the current stream and for this rank's stream calls, and raises if one of them failed.
    void drain_streams()
    {
        auto use = comm_->use();
        std::unique_lock lock(stream_mutex_);
        if (!stream_)
            return;
        follow_current_stream();
        std::exception_ptr failure = attempt([&] { check(shmccl_comm_synchronize(use.get(), raw_stream_)); });
        lock.unlock();
        use.reset();
        if (failure)
            raise_failure(failure);
    }

  private:
    // A call on CPU tensors, as the worker or a helper thread runs it.
    struct Job {
        Communicator::Use comm; // until the body has run
        c10::intrusive_ptr<Work> work;
        Body body;
        std::exception_ptr failure;
        std::atomic_bool *has_failed_call; // the LocalGroup's, which outlives every Use

        static void run(void *argument)
        {
            Job &job = *static_cast<Job *>(argument);
            if (job.work)
                job.work->start();
            job.failure = attempt([&] { perform(job.body, job.comm.get(), SHMCCL_HOST); });
            if (job.failure)
                *job.has_failed_call = true;
            job.comm.reset();
        }

        static void end_posted(void *argument)
        {
            Job *job = static_cast<Job *>(argument);
            callback_depth_++;
            job->work->end(job->failure);
            delete job;
            callback_depth_--;
        }
    };

    static void do_nothing(void *)
    {
    }

    // A call that comes too late for its place fails the group, since the peers may have made it there.
    static void check_given(shmccl_status status, shmccl_comm *comm)
    {
        if (status == SHMCCL_ERR_TIMEOUT)
            fail_group(comm, c10::str("shmccl: ", shmccl_last_error()));
        check(status);
    }

    // Joins the worker's thread. A callback may be running on that thread, which cannot join itself.
    static void destroy_worker(shmccl_worker *worker)
    {
        if (callback_depth_ > 0)
            HelperThreads::start([worker] { shmccl_worker_destroy(worker); });
        else
            shmccl_worker_destroy(worker);
    }

    // `worker` is null if another thread has got further in closing the group.
    void finish_host_calls(shmccl_worker *worker, bool should_finish)
    {
        if (!should_finish && comm_->abort_if_in_use())
            is_aborted_ = true;
        if (worker)
            shmccl_worker_drain(worker);
    }

    // Frees all that the group has in the library. Returns what finish_stream_calls does.
    std::exception_ptr release(bool is_explicit)
    {
        std::exception_ptr failure = comm_->is_inherited() ? nullptr : finish_stream_calls();
        // While the library holds a stream, it ends the process, at its exit or in ten seconds.
        bool should_keep_holding = failure && stream_ && !is_explicit;
        comm_->close(!should_keep_holding);
        network.reset();
        OrphanedMessages::free_all_ended();
        pybind11::gil_scoped_acquire gil;
        worker_.reset();
        return failure;
    }

    // Returns the failure of the group, if a call of this rank may have suffered from it.
    std::exception_ptr finish_stream_calls()
    {
        if (stream_)
            shmccl_comm_synchronize(comm_->use().get(), raw_stream_);
        shmccl_status status = comm_->status();
        // The script has had a KeyboardInterrupt for it, which an error from its clean-up would hide.
        bool is_interrupted = interrupts > 0 && status == SHMCCL_ERR_ABORTED;
        return !is_aborted_ && !is_interrupted && (stream_ || has_failed_call_) ? failure_of(status)
                                                                                : nullptr;
    }

    // Guarded by the GIL.
    static std::set<std::shared_ptr<LocalGroup>> &open_groups()
    {
        static auto *groups =
            new std::set<std::shared_ptr<LocalGroup>>; // Python is gone when it would be freed
        return *groups;
    }

    static void perform(const Body &body, shmccl_comm *comm, shmccl_stream stream)
    {
        NoAutograd no_autograd;
        Call call(comm, stream);
        body(call);
        call.copy_back();
    }

    // Makes the group's stream wait for what is now on the current one.
    void follow_current_stream()
    {
        c10::Event reached(c10::kCUDA);
        reached.record(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(stream_->device()));
        reached.block(*stream_);
    }

    WorkPtr launch_on_stream(CallKind kind, const Tensors &inputs, const Tensors &results, bool is_async,
                             const Body &body, c10::Device device)
    {
        attach(device);
        auto use = comm_->use();
        std::unique_lock lock(stream_mutex_);
        follow_current_stream();
        auto work = c10::make_intrusive<StreamWork>(rank, kind, inputs, results, watcher_, is_timed.load());
        // Recording makes the allocator keep a freed tensor's memory until the stream has passed this call. A
        // blocking call needs none, since the current stream waits for it, and FSDP expects immediate reuse.
        for (const Tensors *tensors : {&inputs, &results})
            for (const at::Tensor &tensor : *tensors)
                if (is_async)
                    c10::impl::VirtualGuardImpl(c10::kCUDA)
                        .recordDataPtrOnStream(tensor.storage().data_ptr(), *stream_);
        c10::OptionalStreamGuard guard(*stream_);
        std::exception_ptr failure = attempt([&] { perform(body, use.get(), raw_stream_); });
        work->end_queued(inputs);
        guard.reset();
        lock.unlock();
        use.reset();
        if (!is_async || failure)
            work->synchronize();
        if (failure)
            raise_failure(failure);
        return work;
    }

    static inline thread_local int callback_depth_; // how many callbacks of posted jobs this thread is in

    CommPtr comm_;                          // shared with the works, which may outlive the group
    std::shared_ptr<shmccl_worker> worker_; // read with a Use or the GIL
    int closers_ = 0;                       // the calls of `close` that are under way; guarded by the GIL
    std::atomic_bool is_closed_ = false;
    std::atomic_bool is_aborted_ = false;
    std::atomic_bool has_failed_call_ = false; // on the host

    std::mutex stream_mutex_;
    std::optional<c10::Stream> stream_;
    shmccl_stream raw_stream_ = nullptr;
    std::shared_ptr<StreamWatcher> watcher_;
};

} // namespace shmccl
