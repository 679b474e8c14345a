// This process as one of a group's ranks on one machine: its communicator, and where its calls run.
#pragma once

#include "work.h"

#include <c10/core/StreamGuard.h>
#include <torch/csrc/utils/pybind.h>

#include <list>
#include <set>

namespace shmccl
{

using Body = std::function<void(Call &)>;

class Node
{
  public:
    const int rank;
    const int size;

    Node(const std::string &job, int rank, int size, double timeout) : rank(rank), size(size)
    {
        shmccl_config *config;
        check(shmccl_config_create(&config));
        std::unique_ptr<shmccl_config, void (*)(shmccl_config *)> owner(config, shmccl_config_destroy);
        check(shmccl_config_set_default(config, "timeout", std::to_string(timeout).c_str()));
        shmccl_comm *made;
        check(shmccl_comm_init(job.c_str(), rank, size, config, &made));
        comm_.reset(made, shmccl_comm_destroy);
        check(shmccl_worker_create(&worker_));
        pybind11::gil_scoped_acquire gil;
        open_nodes().insert(this);
    }
    Node(const Node &) = delete;

    // At exit: a thread that reached for the GIL once the interpreter has begun to end would crash the
    // process.
    static void close_all()
    {
        while (!open_nodes().empty())
            (*open_nodes().begin())->close(false);
        pybind11::gil_scoped_release released;
        Helpers::join();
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
        shmccl_comm_abort(comm_.get());
    }

    // Its owner must call this. Collectives that are under way are finished, or else aborted. Messages that
    // nobody waited for are dropped.
    void close(bool should_finish)
    {
        if (!worker_)
            return;
        pybind11::gil_scoped_acquire gil;
        if (!open_nodes().erase(this))
            return;
        // The threads need the GIL to run callbacks and to free tensors.
        pybind11::gil_scoped_release released;
        if (should_finish)
            shmccl_worker_run(worker_, do_nothing, nullptr);
        if (comm_.use_count() > 1)
            abort();
        while (comm_.use_count() > 1 && getpid() == process_)
            std::this_thread::yield();
        shmccl_worker_destroy(std::exchange(worker_, nullptr));
        comm_.reset();
        forget_ended_messages();
    }

    // Runs `body` where the tensors are. Between them, `inputs` and `results` are all the tensors that it
    // uses.
    Handle launch(Kind kind, const Tensors &inputs, const Tensors &results, bool is_async, Body body)
    {
        check(shmccl_comm_status(comm()));
        TORCH_CHECK_VALUE(!inputs.empty() || !results.empty(), "shmccl: the call has no tensor");
        c10::Device device = (inputs.empty() ? results : inputs)[0].device();
        for (const Tensors *tensors : {&inputs, &results})
            for (const at::Tensor &tensor : *tensors) {
                check_dense(tensor);
                TORCH_CHECK_VALUE(tensor.device() == device, "shmccl: one call has tensors on ",
                                  tensor.device(), " and on ", device);
            }
        if (device.is_cpu())
            return launch_on_host(kind, inputs, results, is_async, std::move(body));
        Handle work = launch_on_stream(kind, inputs, results, device, body);
        if (!is_async)
            work->synchronize();
        return work;
    }

    Handle launch_on_host(Kind kind, const Tensors &inputs, const Tensors &results, bool is_async, Body body)
    {
        Job job{share(), c10::make_intrusive<Work>(rank, kind, inputs, results), std::move(body), nullptr};
        Handle work = job.work;
        if (is_async) {
            auto posted = std::make_unique<Job>(std::move(job));
            check(shmccl_worker_post(worker_, Job::run, Job::end_posted, posted.get()));
            posted.release();
            return work;
        }
        Comm in_use = job.comm; // and with it the worker
        check(shmccl_worker_run(worker_, Job::run, &job));
        in_use.reset();
        job.work->end(job.failure);
        // Some callers take a call that is not asynchronous as done, and never wait.
        if (job.failure)
            raise_failure(job.failure);
        return work;
    }

    Handle start_message(Kind kind, const at::Tensor &tensor, int peer, int tag)
    {
        forget_ended_messages();
        Handle work = c10::make_intrusive<MessageWork>(kind, tensor, peer, tag, share());
        std::lock_guard lock(messages_mutex_);
        messages_.push_back(work);
        return work;
    }

    Handle receive_from_any(const at::Tensor &tensor, int tag)
    {
        Kind kind{c10d::OpType::RECVANYSOURCE, "shmccl:recvAnySource"};
        auto work = c10::make_intrusive<Work>(rank, kind, Tensors{tensor}, Tensors{tensor});
        Body body = [tensor, tag, source = &work->source](Call &call) {
            check(shmccl_recv_any(call.output(tensor), count_of(tensor), dtype_of(tensor), tag, call.comm,
                                  source));
        };
        Helpers::start([job = Job{share(), work, std::move(body), nullptr}]() mutable {
            Job::run(&job);
            job.work->end(job.failure);
        });
        return work;
    }

    // Collective, the first time. PyTorch makes the stream, since its allocator has to know it.
    void attach(c10::Device device)
    {
        if (!stream_) {
            pybind11::gil_scoped_acquire gil;
            auto made = pybind11::module::import("torch.cuda").attr("Stream")(int(device.index()), -1);
            auto stream =
                c10::Stream::unpack3(made.attr("stream_id").cast<int64_t>(), device.index(), c10::kCUDA);
            raw_stream_ = reinterpret_cast<shmccl_stream>(made.attr("cuda_stream").cast<uintptr_t>());
            pybind11::gil_scoped_release released;
            check(shmccl_comm_attach_device(comm(), device.index()));
            stream_ = stream;
        }
        TORCH_CHECK_VALUE(stream_->device() == device, "shmccl: this rank uses ", stream_->device(),
                          " in this process group, but a tensor is on ", device);
    }

    // Waits for the current stream and for this rank's stream calls, and raises if one of them failed.
    void drain_streams()
    {
        if (!stream_)
            return;
        std::unique_lock lock(stream_mutex_);
        follow_current_stream();
        std::exception_ptr failure = attempt([&] { check(shmccl_comm_synchronize(comm(), raw_stream_)); });
        lock.unlock();
        if (failure)
            raise_failure(failure);
    }

  private:
    struct Job {
        Comm comm;
        c10::intrusive_ptr<Work> work;
        Body body;
        std::exception_ptr failure;

        static void run(void *argument)
        {
            Job &job = *static_cast<Job *>(argument);
            job.failure = attempt([&] { perform(job.body, job.comm.get(), SHMCCL_HOST); });
            job.comm.reset();
        }

        static void end_posted(void *argument)
        {
            std::unique_ptr<Job> job(static_cast<Job *>(argument));
            job->work->end(job->failure);
        }
    };

    static void do_nothing(void *)
    {
    }

    // Guarded by the GIL.
    static std::set<Node *> &open_nodes()
    {
        static std::set<Node *> nodes;
        return nodes;
    }

    static void perform(const Body &body, shmccl_comm *comm, shmccl_stream stream)
    {
        Unrecorded unrecorded;
        Call call(comm, stream);
        body(call);
        call.deliver();
    }

    void follow_current_stream()
    {
        c10::Event reached(c10::kCUDA);
        reached.record(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(stream_->device()));
        reached.block(*stream_);
    }

    Handle launch_on_stream(Kind kind, const Tensors &inputs, const Tensors &results, c10::Device device,
                            const Body &body)
    {
        std::lock_guard lock(stream_mutex_);
        attach(device);
        follow_current_stream();
        c10::StreamGuard guard(*stream_);
        // The allocator then keeps a freed tensor's memory until the stream has passed this call.
        for (const Tensors *tensors : {&inputs, &results})
            for (const at::Tensor &tensor : *tensors)
                c10::impl::VirtualGuardImpl(c10::kCUDA)
                    .recordDataPtrOnStream(tensor.storage().data_ptr(), *stream_);
        auto work = c10::make_intrusive<StreamWork>(rank, kind, inputs, results, *stream_, comm_);
        perform(body, comm(), raw_stream_);
        work->end_queued();
        return work;
    }

    // No lock is held while a work ends, since its callbacks may send.
    void forget_ended_messages()
    {
        std::list<Handle> open;
        std::unique_lock lock(messages_mutex_);
        open.swap(messages_);
        lock.unlock();
        open.remove_if([](const Handle &work) { return work->isCompleted(); });
        lock.lock();
        messages_.splice(messages_.begin(), open);
    }

    const pid_t process_ = getpid();
    Comm comm_; // shared with every call that is under way
    shmccl_worker *worker_ = nullptr;

    std::mutex messages_mutex_;
    std::list<Handle> messages_; // kept for their buffers, since the caller may drop a work

    std::mutex stream_mutex_;
    std::optional<c10::Stream> stream_;
    shmccl_stream raw_stream_ = nullptr;
};

} // namespace shmccl
