# The simulated GPU box: a stand-in CUDA runtime, and gpusim, which runs programs against it.
shmccl_require_package(JANSSON jansson libjansson-dev)

add_library(sim_box STATIC common/box.c)
target_include_directories(sim_box PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

add_subdirectory(ptx)
add_subdirectory(runtime)

add_executable(gpusim gpusim/command.c gpusim/main.c gpusim/run_file.c)
target_link_libraries(gpusim PRIVATE sim_box PkgConfig::JANSSON)
target_compile_definitions(gpusim PRIVATE GPUSIM_BOXES="${CMAKE_CURRENT_SOURCE_DIR}/boxes"
                           GPUSIM_RUNTIME="$<TARGET_FILE_DIR:sim_cudart>")
add_dependencies(gpusim sim_cudart)

add_subdirectory(tests)
