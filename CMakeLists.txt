cmake_minimum_required(VERSION 3.22)
project(shmccl VERSION 0.1.0 LANGUAGES C DESCRIPTION "Collectives for the GPUs and processes of one machine")

option(SHMCCL_TESTS "Build the tests and the simulated GPU box (needs Criterion and zstd)" OFF)
option(SHMCCL_PEERS "Build the programs that time MPI, Gloo and NCCL for perf/compare" OFF)
option(SHMCCL_WERROR "Treat warnings as errors" OFF)
set(SHMCCL_CUDA AUTO CACHE STRING "Build the GPU code: ON, OFF, or AUTO for wherever nvcc is found")
set(SHMCCL_SANITIZE "" CACHE STRING "Sanitizers for the C code, such as address,undefined")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/cuda.cmake)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_package(Threads REQUIRED)
include(cmake/packages.cmake)
shmccl_require_package(HWLOC hwloc libhwloc-dev)

add_subdirectory(src)
add_subdirectory(examples)
add_subdirectory(perf)

if(SHMCCL_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
