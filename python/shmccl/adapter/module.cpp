// The Python module that shmccl/compiler.py builds. It is the adapter's only translation unit, since each
// would spend most of its time on PyTorch's headers.
//
// A call goes from backend.h through local_group.h to collectives.h or message.h, and returns a handle of
// work.h. multinode/ adds Gloo for groups that span machines.
#include "multinode/backend.h"

#include <pybind11/chrono.h>

#include <unistd.h>

#include <csignal>
#include <exception>

namespace py = pybind11;

namespace
{

struct sigaction python_action;

void on_interrupt(int signal)
{
    int saved = errno;
    shmccl_interrupt();
    shmccl::interrupts++;
    errno = saved;
    python_action.sa_handler(signal);
}

// Puts on_interrupt in front of Python's SIGINT handler, so that Ctrl-C ends the library's waits. Python acts
// on a signal only between bytecodes, and a thread that waits, as in DDP's backward, runs none.
void forward_interrupts()
{
    struct sigaction action;
    sigaction(SIGINT, nullptr, &action);
    if (action.sa_handler == on_interrupt || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
        (action.sa_flags & SA_SIGINFO))
        return;
    python_action = action;
    action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, nullptr);
}

// Closing the groups wakes the daemon threads that wait in them. Before 3.14, a finalizing Python ends a
// thread that asks for the GIL by unwinding its stack, which in one of PyTorch's destructors terminates the
// process. This has such a thread sleep until the process ends, as later versions of Python do.
void close_at_exit()
{
    static const pthread_t exiting_thread = pthread_self();
    static const std::terminate_handler previous = std::set_terminate([] {
        while (!Py_IsInitialized() && !std::current_exception() &&
               !pthread_equal(pthread_self(), exiting_thread))
            pause();
        previous();
    });
    shmccl::LocalGroup::close_all();
}

} // namespace

PYBIND11_MODULE(shmccl_adapter, module)
{
    using shmccl::Backend;
    using shmccl::milliseconds;
    using Pointer = c10::intrusive_ptr<Backend>;

    py::register_local_exception_translator([](std::exception_ptr failure) {
        try {
            std::rethrow_exception(failure);
        } catch (const c10::Error &) {
            torch::translate_exception_to_python(failure);
        }
    });

    py::class_<Backend, c10d::Backend, Pointer>(module, "Backend")
        .def("get_error", &Backend::getError)
        .def("changed_timeout", &Backend::changed_timeout)
        .def("inherit_timeout", &Backend::setTimeout)
        // new_group calls this on the ranks that it leaves out, which have nothing to do here.
        .def("perform_nocolor_split", [](Backend &, py::object) {});
    // Without this, PyTorch would hand it back as a plain c10d::Backend, which lacks the methods above.
    py::class_<shmccl::MultiNodeBackend, Backend, c10::intrusive_ptr<shmccl::MultiNodeBackend>>(
        module, "MultiNodeBackend");

    module.attr("LONGEST_TIMEOUT") = shmccl::LONGEST_TIMEOUT;
    module.def("close_all", close_at_exit);
    module.def("forward_interrupts", forward_interrupts);
    module.def("create_single_node", [](int rank, int size, milliseconds timeout, const std::string &job) {
        py::gil_scoped_release released;
        return c10::make_intrusive<Backend>(rank, size, timeout, job, rank, size);
    });
    module.def("create_multi_node",
               [](int rank, milliseconds timeout, const std::string &job, std::vector<int> nodes,
                  shmccl::Gloo all_ranks, std::optional<shmccl::Gloo> leaders) -> Pointer {
                   py::gil_scoped_release released;
                   return c10::make_intrusive<shmccl::MultiNodeBackend>(shmccl::Placement{rank, nodes},
                                                                        timeout, job, all_ranks, leaders);
               });
}
