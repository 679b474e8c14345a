// This process as one of a group's ranks on one machine: its communicator, and where its calls run.
#pragma once

#include "message.h"

#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/utils/pybind.h>

#include <set>

namespace shmccl
{

using Body = std::function<void(Call &)>;

class LocalGroup
{
  public:
    const int rank;
    const int size;
    std::shared_ptr<void> companion; // may use the communicator, and goes just before it

    LocalGroup(const std::string &job, int rank, int size, milliseconds timeout) : rank(rank), size(size)
    {
        shmccl_config *config;
        check(shmccl_config_create(&config));
        std::unique_ptr<shmccl_config, void (*)(shmccl_config *)> owner(config, shmccl_config_destroy);
        check(shmccl_config_set_default(config, "timeout", (std::to_string(timeout.count()) + "ms").c_str()));
        // It concerns only stream calls, and so only CUDA tensors.
        check(shmccl_config_set_default(config, "on_failure", "stop"));
        shmccl_comm *made;
        check(shmccl_comm_init(job.c_str(), rank, size, config, &made));
        comm_.reset(made, shmccl_comm_destroy);
        check(shmccl_worker_create(&worker_));
        pybind11::gil_scoped_acquire gil;
        open_groups().insert(this);
    }
    LocalGroup(const LocalGroup &) = delete;

    // At exit: a thread that reached for the GIL once the interpreter has begun to end would crash the
    // process.
    static void close_all()
    {
        while (!open_groups().empty())
            (*open_groups().begin())->close(false);
        pybind11::gil_scoped_release released;
        HelperThreads::join();
    }

    shmccl_comm *comm() const
    {
        return share().get();
    }

    const Comm &share() const
    {
        TORCH_CHECK_WITH(DistBackendError, comm_, "shmccl: this process group has been destroyed");
        return comm_;
    }

    void abort()
    {
        is_aborted_ = true;
        shmccl_comm_abort(comm_.get());
    }

    // SHMCCL_OK once it is closed.
    shmccl_status status() const
    {
        Comm comm = comm_;
        if (!comm)
            return SHMCCL_OK;
        ReportedFailures::record(failure_of(comm.get()));
        return shmccl_comm_status(comm.get());
    }

    // Its owner must call this. Stream calls are finished, since a blocking call too may have left one, and
    // open messages are dropped. If the program has asked for it, host collectives are finished too, and a
    // failure that it has missed is raised. If not, they are aborted, and streams that are held stay so.
    void close(bool is_explicit)
    {
        if (!worker_)
            return;
        pybind11::gil_scoped_acquire gil;
        if (!open_groups().erase(this))
            return;
        // The threads need the GIL to run callbacks and to free tensors.
        pybind11::gil_scoped_release released;
        std::exception_ptr failure = finish_calls(is_explicit);
        while (comm_.use_count() > 1 && getpid() == process_)
            std::this_thread::yield();
        auto stop = std::bind(shmccl_worker_destroy, std::exchange(worker_, nullptr));
        // A callback may be on the worker's thread, which cannot wait for itself.
        if (callback_depth_ > 0)
            HelperThreads::start(stop);
        else
            stop();
        companion.reset();
        // The library then ends the process, at its exit or in ten seconds, if it holds a stream.
        if (failure && stream_ && !is_explicit)
            new Comm(comm_);
        comm_.reset();
        OrphanedMessages::free_ended();
        if (failure && is_explicit && !ReportedFailures::covers(failure))
            raise_failure(failure);
    }

    void finish_host_calls()
    {
        shmccl_worker_run(worker_, do_nothing, nullptr);
    }

    // Runs `body` where the tensors are. Between them, `inputs` and `results` are all the tensors that it
    // uses.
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
        // After a failure too, so that the library holds the stream.
        if (!device.is_cpu())
            return launch_on_stream(kind, inputs, results, is_async, body, device);
        if (shmccl_comm_status(comm()) != SHMCCL_OK)
            raise_failure(failure_of(comm()));
        return launch_on_host(kind, inputs, results, is_async, std::move(body));
    }

    WorkPtr launch_on_host(CallKind kind, const Tensors &inputs, const Tensors &results, bool is_async,
                           Body body)
    {
        Job job{share(), nullptr, std::move(body), nullptr, &has_failed_call_};
        // As with NCCL, a blocking call has no work, which takes longer than a small collective does. But
        // the profiler and the functional collectives know a call only by its work.
        if (is_async || at::hasCallbacks() || c10d::allow_inflight_collective_as_graph_input())
            job.work = c10::make_intrusive<Work>(rank, kind, inputs, results);
        WorkPtr work = job.work;
        if (is_async) {
            auto posted = std::make_unique<Job>(std::move(job));
            check(shmccl_worker_post(worker_, Job::run, Job::end_posted, posted.get()));
            posted.release();
            return work;
        }
        Comm in_use = job.comm; // and with it the worker
        check(shmccl_worker_run(worker_, Job::run, &job));
        in_use.reset();
        if (job.work)
            job.work->end(job.failure);
        if (job.failure)
            raise_failure(job.failure);
        return work;
    }

    WorkPtr start_message(CallKind kind, const at::Tensor &tensor, int peer, int tag)
    {
        OrphanedMessages::free_ended();
        return c10::make_intrusive<MessageWork>(kind, tensor, peer, tag, share());
    }

    WorkPtr receive_from_any(CallKind kind, const at::Tensor &tensor, int tag)
    {
        auto work = c10::make_intrusive<Work>(rank, kind, Tensors{tensor}, Tensors{tensor});
        Body body = [tensor, tag, source = &work->source](Call &call) {
            check(shmccl_recv_any(call.output(tensor).data_ptr(), count_of(tensor), dtype_of(tensor), tag,
                                  call.comm, source));
        };
        HelperThreads::start(
            [job = Job{share(), work, std::move(body), nullptr, &has_failed_call_}]() mutable {
                Job::run(&job);
                job.work->end(job.failure);
            });
        return work;
    }

    // Collective, the first time. PyTorch makes the stream, since its allocator has to know it.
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
            Comm in_use = share();
            shmccl_status status = shmccl_comm_attach_device(comm(), device.index());
            bool lacks_peer = status == SHMCCL_ERR_TIMEOUT || status == SHMCCL_ERR_PEER_LOST;
            const char *advice = ". Without device_id, all ranks of a group must take part in its first "
                                 "call on CUDA tensors";
            if (status != SHMCCL_OK)
                std::rethrow_exception(
                    ReportedFailures::record(attempt([&] { check(status, lacks_peer ? advice : ""); })));
            stream_ = stream;
        }
        TORCH_CHECK_VALUE(stream_->device() == device, "shmccl: this rank uses ", stream_->device(),
                          " in this process group, but a tensor is on ", device);
    }

    // Waits for the current stream and for this rank's stream calls, and raises if one of them failed.
    void drain_streams()
    {
        Comm in_use = share();
        std::unique_lock lock(stream_mutex_);
        if (!stream_)
            return;
        follow_current_stream();
        std::exception_ptr failure = attempt([&] { check(shmccl_comm_synchronize(comm(), raw_stream_)); });
        lock.unlock();
        in_use.reset();
        if (failure)
            raise_failure(failure);
    }

  private:
    struct Job {
        Comm comm;
        c10::intrusive_ptr<Work> work;
        Body body;
        std::exception_ptr failure;
        std::atomic_bool *has_failed_call; // the node's, which outlives every use of `comm`

        static void run(void *argument)
        {
            Job &job = *static_cast<Job *>(argument);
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

    // A communicator that has failed ends its waits by itself, and an abort would release its streams.
    void abort_if_in_use()
    {
        if (comm_.use_count() > 1 && shmccl_comm_status(comm_.get()) == SHMCCL_OK)
            abort();
    }

    // Returns the failure of the group, if a call of this rank may have suffered from it.
    std::exception_ptr finish_calls(bool should_finish_on_host)
    {
        if (!should_finish_on_host)
            abort_if_in_use();
        finish_host_calls();
        std::exception_ptr failure;
        if (stream_ && getpid() == process_)
            shmccl_comm_synchronize(comm_.get(), raw_stream_);
        // The script has had a KeyboardInterrupt for it, which an error from its clean-up would hide.
        bool is_interrupted = interrupts > 0 && shmccl_comm_status(comm_.get()) == SHMCCL_ERR_ABORTED;
        if (!is_aborted_ && !is_interrupted && (stream_ || has_failed_call_) && getpid() == process_)
            failure = failure_of(comm_.get());
        abort_if_in_use();
        return failure;
    }

    // Guarded by the GIL.
    static std::set<LocalGroup *> &open_groups()
    {
        static std::set<LocalGroup *> groups;
        return groups;
    }

    static void perform(const Body &body, shmccl_comm *comm, shmccl_stream stream)
    {
        NoAutograd no_autograd;
        Call call(comm, stream);
        body(call);
        call.copy_back();
    }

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
        Comm in_use = share();
        std::unique_lock lock(stream_mutex_);
        follow_current_stream();
        auto work = c10::make_intrusive<StreamWork>(rank, kind, inputs, results, *stream_, comm_);
        // The allocator then keeps a freed tensor's memory until the stream has passed this call. After a
        // blocking call the current stream waits, so its memory can serve again at once, as FSDP expects.
        for (const Tensors *tensors : {&inputs, &results})
            for (const at::Tensor &tensor : *tensors)
                if (is_async)
                    c10::impl::VirtualGuardImpl(c10::kCUDA)
                        .recordDataPtrOnStream(tensor.storage().data_ptr(), *stream_);
        c10::OptionalStreamGuard guard(*stream_);
        std::exception_ptr failure = attempt([&] { perform(body, comm(), raw_stream_); });
        work->end_queued(inputs);
        guard.reset();
        lock.unlock();
        in_use.reset();
        if (!is_async || failure)
            work->synchronize();
        if (failure)
            raise_failure(failure);
        return work;
    }

    static inline thread_local int callback_depth_;

    const pid_t process_ = getpid();
    Comm comm_; // shared with every call that is under way
    shmccl_worker *worker_ = nullptr;
    std::atomic_bool is_aborted_ = false;
    std::atomic_bool has_failed_call_ = false; // on the host

    std::mutex stream_mutex_;
    std::optional<c10::Stream> stream_;
    shmccl_stream raw_stream_ = nullptr;
};

} // namespace shmccl
