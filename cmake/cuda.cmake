# The toolkit, architectures and options of the GPU code.
if(NOT SHMCCL_HAVE_CUDA)
    message(STATUS "shmccl: building for host memory only, without CUDA")
    return()
endif()

if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
    set(architectures_are_given ON)
endif()
set(CMAKE_CUDA_SEPARABLE_COMPILATION OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)
# FindCUDAToolkit would take another toolkit's runtime from the system's folders before this compiler's own.
find_library(CUDA_CUDART cudart PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
find_package(CUDAToolkit 12.0 REQUIRED)

# An enclosing project may also build for cards before Turing, or by CUDA 12's default for those alone.
set(too_old ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER too_old INCLUDE REGEX "^([1-6][0-9]|7[0-4])(-.*)?$")
if(architectures_are_given AND too_old)
    if(PROJECT_IS_TOP_LEVEL)
        message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES has ${too_old}, but shmccl needs 75 (Turing) or later.")
    endif()
    message(STATUS "shmccl: not building for the architectures ${too_old}, which are older than Turing")
    list(REMOVE_ITEM CMAKE_CUDA_ARCHITECTURES ${too_old})
endif()

# PTX for the oldest card, which newer ones and the simulator can run, and machine code for the current ones.
if(NOT architectures_are_given OR CMAKE_CUDA_ARCHITECTURES STREQUAL "")
    set(architectures 75 80-real 86-real 89-real 90-real)
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
        list(APPEND architectures 120-real)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}")
    if(NOT architectures_are_given)
        set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "CUDA architectures" FORCE)
    endif()
endif()

# These also override an enclosing project's --use_fast_math.
set(cuda_options -fmad=false -ftz=false -prec-div=true -Xcompiler=-Wall,-Wextra)
if(SHMCCL_WERROR)
    list(APPEND cuda_options -Werror=all-warnings -Xcompiler=-Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
