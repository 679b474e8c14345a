# The ranks that the command's tests start.
file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source ${programs})
    cmake_path(GET source STEM program)
    add_executable(${program} ${source})
    set_target_properties(${program} PROPERTIES LINKER_LANGUAGE C)
    target_link_libraries(${program} PRIVATE shmccl_internal)
    add_dependencies(cli_tests ${program})
endforeach()

set(folders PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
add_dependencies(cli_tests shmccl_command)
target_compile_definitions(cli_tests PRIVATE ${folders} PROJECT_VERSION="${PROJECT_VERSION}")

# The same command on simulated boxes.
if(SHMCCL_HAVE_CUDA)
    target_sources(cli_gpu_tests PRIVATE shell.c)
    add_dependencies(cli_gpu_tests shmccl_command gpusim)
    target_compile_definitions(cli_gpu_tests PRIVATE ${folders})
endif()
