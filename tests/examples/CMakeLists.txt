# The examples are tested from a shell, as the command is.
find_package(ZLIB REQUIRED)
target_sources(examples_tests PRIVATE ../cli/shell.c)
target_include_directories(examples_tests PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(examples_tests PRIVATE ZLIB::ZLIB)
target_compile_definitions(examples_tests PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                           SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
add_dependencies(examples_tests hello train_mnist shmccl_command)
