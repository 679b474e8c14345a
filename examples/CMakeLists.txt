# The examples use the shared library and its public headers alone, as any other program would.
add_executable(hello hello.c)
target_link_libraries(hello PRIVATE shmccl::shmccl)

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
    message(STATUS "shmccl: not building train_mnist, which needs zlib (apt install zlib1g-dev)")
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS mnist/*.c)
add_executable(train_mnist ${sources})
target_link_libraries(train_mnist PRIVATE shmccl::shmccl ZLIB::ZLIB m)
if(SHMCCL_HAVE_CUDA)
    target_sources(train_mnist PRIVATE mnist/backend_cuda.cu)
    target_compile_definitions(train_mnist PRIVATE HAVE_CUDA)
    target_compile_options(train_mnist PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
    target_link_libraries(train_mnist PRIVATE CUDA::cudart)
endif()
