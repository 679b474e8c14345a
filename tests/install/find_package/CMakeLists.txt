cmake_minimum_required(VERSION 3.22)
project(consumer C)

find_package(shmccl 0.1 REQUIRED)
add_executable(shared ../consumer.c)
target_link_libraries(shared PRIVATE shmccl::shmccl)

find_package(shmccl 0.1 REQUIRED COMPONENTS static OPTIONAL_COMPONENTS nccl)
add_executable(static ../consumer.c)
target_link_libraries(static PRIVATE shmccl::static)

if(shmccl_nccl_FOUND)
    add_executable(nccl ../client.c)
    target_link_libraries(nccl PRIVATE shmccl::nccl)
endif()
