# The measuring subcommands are part of the shmccl command.
if(SHMCCL_HAVE_CUDA)
    set(gpu_sources gpu/*.c gpu/*.cu)
else()
    set(gpu_sources absent/*.c)
endif()
file(GLOB sources CONFIGURE_DEPENDS loop/*.c bench/*.c tune/*.c p2p/*.c doctor/*.c ${gpu_sources})
target_sources(shmccl_cli PRIVATE ${sources})

if(SHMCCL_PEERS)
    add_subdirectory(peers)
endif()
