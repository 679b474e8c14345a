shmccl_require_package(CRITERION criterion libcriterion-dev)

if(SHMCCL_HAVE_CUDA)
    add_subdirectory(sim)
endif()
