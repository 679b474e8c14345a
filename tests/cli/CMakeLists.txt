# The ranks that the command's tests start.
file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source ${programs})
    cmake_path(GET source STEM program)
    add_executable(${program} ${source})
    set_target_properties(${program} PROPERTIES LINKER_LANGUAGE C)
    target_link_libraries(${program} PRIVATE shmccl_internal)
    add_dependencies(cli_tests ${program})
endforeach()

add_dependencies(cli_tests shmccl_command)
target_compile_definitions(cli_tests PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                           SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" PROJECT_VERSION="${PROJECT_VERSION}")
