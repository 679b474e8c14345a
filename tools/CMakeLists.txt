# shmccl_cli is all of the command but its main function, so that tests can link it.
if(SHMCCL_HAVE_CUDA)
    set(gpu_sources common/gpu/*.c common/gpu/*.cu)
else()
    set(gpu_sources common/stub/*.c)
endif()
file(GLOB sources CONFIGURE_DEPENDS */*.c common/launcher/*.c common/links/*.c common/loop/*.c ${gpu_sources})
add_library(shmccl_cli STATIC ${sources})
target_link_libraries(shmccl_cli PUBLIC shmccl_internal PkgConfig::JANSSON)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(common/as_nccl.c PROPERTIES COMPILE_DEFINITIONS BIN_TO_LIB="${bin_to_lib}")
set_source_files_properties(common/pytorch.c PROPERTIES COMPILE_DEFINITIONS
                            BUILD_CUDA_MAJOR=$<IF:$<BOOL:${SHMCCL_HAVE_CUDA}>,${CUDAToolkit_VERSION_MAJOR},0>)

add_executable(shmccl_command main.c)
set_target_properties(shmccl_command PROPERTIES OUTPUT_NAME shmccl LINKER_LANGUAGE C)
target_link_libraries(shmccl_command PRIVATE shmccl_cli)
