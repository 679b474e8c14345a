cmake_minimum_required(VERSION 3.22)
project(consumer C)

include(FetchContent)
FetchContent_Declare(shmccl GIT_REPOSITORY ${URL} GIT_TAG ${COMMIT})
set(SHMCCL_COMMAND OFF)
FetchContent_MakeAvailable(shmccl)

add_executable(shared ../consumer.c)
target_link_libraries(shared PRIVATE shmccl::shmccl)
add_executable(static ../consumer.c)
target_link_libraries(static PRIVATE shmccl::static)
