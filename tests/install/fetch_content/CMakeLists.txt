cmake_minimum_required(VERSION 3.22)
project(consumer C)

# Habits of trainers' builds, none of which may change what shmccl exports or computes.
set(CMAKE_C_FLAGS -Ofast)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_CUDA_FLAGS --use_fast_math)
set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)

include(FetchContent)
FetchContent_Declare(shmccl GIT_REPOSITORY ${URL} GIT_TAG ${COMMIT})
set(SHMCCL_COMMAND OFF)
FetchContent_MakeAvailable(shmccl)

add_executable(shared ../consumer.c)
target_link_libraries(shared PRIVATE shmccl::shmccl)
add_executable(static ../consumer.c)
target_link_libraries(static PRIVATE shmccl::static)

if(TARGET shmccl::nccl)
    add_executable(nccl ../client.c)
    target_link_libraries(nccl PRIVATE shmccl::nccl)
endif()
