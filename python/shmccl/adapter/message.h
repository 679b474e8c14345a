// Sends and receives of CPU tensors on one machine.
#pragma once

#include "work.h"

#include <list>

namespace shmccl
{

// A send or receive of a CPU tensor, which moves in the background, and the buffers that it uses.
class Message
{
  public:
    Message(bool is_send, const at::Tensor &tensor, int peer, int tag, const CommPtr &comm,
            const Communicator::Use &use)
        : tensor_(tensor), comm_(comm), call_(use.get(), SHMCCL_HOST)
    {
        NoAutograd no_autograd;
        if (is_send)
            check(shmccl_isend(call_.input(tensor).const_data_ptr(), count_of(tensor), dtype_of(tensor), peer,
                               tag, call_.comm, &request_));
        else
            check(shmccl_irecv(call_.output(tensor).data_ptr(), count_of(tensor), dtype_of(tensor), peer, tag,
                               call_.comm, &request_));
    }

    bool has_ended() const
    {
        auto use = comm_->try_use();
        int has_ended = false;
        shmccl_request_test(request_, &has_ended);
        return has_ended;
    }

    // Call it only once, since it frees the request. Returns the failure, if any.
    std::exception_ptr wait()
    {
        auto use = comm_->try_use();
        return attempt([&] {
            NoAutograd no_autograd;
            check(shmccl_request_wait(request_));
            call_.copy_back();
        });
    }

  private:
    at::Tensor tensor_;
    CommPtr comm_; // a request may be tested and waited for after it is closed
    Call call_;
    shmccl_request *request_;
};

// Messages whose works were dropped. The library may still be using their buffers.
class OrphanedMessages
{
  public:
    static void adopt(std::unique_ptr<Message> message)
    {
        std::lock_guard lock(mutex_);
        messages_->push_back(std::move(message));
    }

    // For each new message. It finds only a few that are still open, which go to the back, so its cost does
    // not grow with their number.
    static void free_some_ended()
    {
        free_ended(8);
    }

    static void free_all_ended()
    {
        free_ended(SIZE_MAX);
    }

  private:
    using List = std::list<std::unique_ptr<Message>>;

    // No lock is held while a tensor is freed, which may take the GIL.
    static void free_ended(size_t most_open)
    {
        List unseen, open;
        std::unique_lock lock(mutex_);
        unseen.swap(*messages_);
        lock.unlock();
        while (!unseen.empty() && open.size() < most_open) {
            if (unseen.front()->has_ended()) {
                unseen.front()->wait();
                unseen.pop_front();
            } else {
                open.splice(open.end(), unseen, unseen.begin());
            }
        }
        lock.lock();
        messages_->splice(messages_->begin(), unseen);
        messages_->splice(messages_->end(), open);
    }

    static inline std::mutex mutex_;
    static inline List *messages_ = new List; // never destroyed, since Python would be gone by then
};

// The library has no completion callback, so this work ends only when it is polled or waited for.
class MessageWork : public Work
{
  public:
    MessageWork(int rank, CallKind kind, const at::Tensor &tensor, int peer, int tag, const CommPtr &comm)
        : Work(rank, kind, {tensor}, {tensor}),
          message_(std::make_unique<Message>(kind.type == c10d::OpType::SEND, tensor, peer, tag, comm,
                                             comm->use()))
    {
        source = peer;
    }

    ~MessageWork() override
    {
        if (message_)
            OrphanedMessages::adopt(std::move(message_));
    }

    bool isCompleted() override
    {
        finish_message(false);
        return Work::isCompleted();
    }

    bool wait(milliseconds timeout = kNoTimeout) override
    {
        poll(*this, timeout);
        finish_message(true);
        return Work::wait();
    }

    // A future must complete without being polled, so a helper thread waits for the message.
    Future getFuture() override
    {
        if (!has_waiter_.exchange(true) && !isCompleted())
            HelperThreads::start(
                [self = c10::intrusive_ptr<MessageWork>::reclaim_copy(this)] { self->finish_message(true); });
        return Work::getFuture();
    }

  private:
    // Ends the work once the message has ended. Returns at once if another thread has taken the message.
    void finish_message(bool may_block)
    {
        std::unique_lock lock(message_mutex_);
        if (!message_ || !(may_block || message_->has_ended()))
            return;
        std::unique_ptr<Message> message = std::move(message_);
        lock.unlock();
        end(message->wait());
    }

    std::mutex message_mutex_;
    std::unique_ptr<Message> message_;
    std::atomic_bool has_waiter_ = false;
};

} // namespace shmccl
