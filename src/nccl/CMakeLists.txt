# libnccl.so.2, on the public API alone. Built or installed, it lies in a folder of its own that is laid out
# for NCCL_HOME, so that it never takes the place of NVIDIA's by accident.
set(home shmccl/nccl)
set(header ${PROJECT_SOURCE_DIR}/include/shmccl/nccl/nccl.h)
configure_file(${header} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${home}/include/nccl.h COPYONLY)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(shmccl_nccl SHARED ${sources} ../base/table.c)
add_library(shmccl::nccl ALIAS shmccl_nccl)
target_include_directories(shmccl_nccl PRIVATE ..
                           PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/shmccl/nccl>)
target_link_libraries(shmccl_nccl PUBLIC CUDA::cudart PRIVATE shmccl Threads::Threads)
set_target_properties(shmccl_nccl PROPERTIES OUTPUT_NAME nccl EXPORT_NAME nccl SOVERSION 2
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${home}/lib
                      INSTALL_RPATH "$ORIGIN/../../..")

# Each call of the header gets its second name, for profilers. A set-up's thread may outlast a dlclose.
file(STRINGS ${header} aliases REGEX "^SHMCCL_NCCL_CALL")
list(TRANSFORM aliases REPLACE "^[^,]*, (nccl[A-Za-z]+),.*" "LINKER:--defsym=p\\1=\\1")
target_link_options(shmccl_nccl PRIVATE ${aliases} LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/nccl.map)
