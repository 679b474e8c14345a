# gpu-check and the programs that only it runs. scripts/gpu-check packs them in the layout of the build folder.
option(SHMCCL_STATIC_GPU_CHECK "Link gpu-check statically, so that it starts whatever the glibc" OFF)
mark_as_advanced(SHMCCL_STATIC_GPU_CHECK)

file(GLOB sources CONFIGURE_DEPENDS experiments/*.c experiments/*.cu)
add_executable(gpu_experiments ${sources})
target_include_directories(gpu_experiments PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gpu_experiments PRIVATE CUDA::cudart PkgConfig::JANSSON Threads::Threads ${CMAKE_DL_LIBS})

add_executable(link_figures figures/main.c)
set_target_properties(link_figures PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(link_figures PRIVATE shmccl_internal)

# perf/compare's program for NCCL. It is built without NVIDIA's library, and runs on any libnccl.so.2.
add_executable(bench_any_nccl ${PROJECT_SOURCE_DIR}/perf/peers/main.c ${PROJECT_SOURCE_DIR}/perf/peers/nccl.c)
target_link_libraries(bench_any_nccl PRIVATE shmccl_cli shmccl::nccl)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(gpu_check ${sources})
set_target_properties(gpu_check PROPERTIES OUTPUT_NAME gpu-check RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(gpu_check PRIVATE .. ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# It takes a few plain C files from these archives, and needs none of their shared libraries.
target_link_libraries(gpu_check PRIVATE $<TARGET_FILE:shmccl_cli> $<TARGET_FILE:shmccl_internal> m
                      $<IF:$<BOOL:${SHMCCL_STATIC_GPU_CHECK}>,jansson,PkgConfig::JANSSON>)
target_link_options(gpu_check PRIVATE $<$<BOOL:${SHMCCL_STATIC_GPU_CHECK}>:-static>)
add_dependencies(gpu_check shmccl_command gpusim train_mnist gpu_experiments bench_any_nccl gpu_tests nccl_tests
                 ddp_gpu_tests link_figures)
add_dependencies(cli_gpu_tests gpu_check)
