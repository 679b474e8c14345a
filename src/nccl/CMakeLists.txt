# libnccl.so.2, on the public API alone. Built or installed, it lies in a folder of its own that is laid out
# for NCCL_HOME, so that it never takes the place of NVIDIA's by accident.
set(home shmccl/nccl)
set(header ${PROJECT_SOURCE_DIR}/include/shmccl/nccl/nccl.h)
configure_file(${header} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${home}/include/nccl.h COPYONLY)

file(GLOB sources CONFIGURE_DEPENDS *.c)
set(from_base default_state error launch parse process table text)
list(TRANSFORM from_base REPLACE ".+" "../base/\\0.c")
add_library(shmccl_nccl SHARED ${sources} ${from_base})
add_library(shmccl::nccl ALIAS shmccl_nccl)
target_include_directories(shmccl_nccl PRIVATE .. ${PROJECT_SOURCE_DIR}/include
                           PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/shmccl/nccl>)
target_include_directories(shmccl_nccl SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# It loads libshmccl itself, through its RUNPATH; imports.h says why.
add_dependencies(shmccl_nccl shmccl)
target_compile_definitions(shmccl_nccl PRIVATE LIBSHMCCL_SONAME="$<TARGET_SONAME_FILE_NAME:shmccl>")
target_link_libraries(shmccl_nccl INTERFACE CUDA::cudart PRIVATE ${CMAKE_DL_LIBS} Threads::Threads m)
set_target_properties(shmccl_nccl PROPERTIES OUTPUT_NAME nccl EXPORT_NAME nccl SOVERSION 2
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${home}/lib
                      INSTALL_RPATH "$ORIGIN/../../.." BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

# Each call of the header gets its second name, for profilers. A set-up's thread may outlast a dlclose.
file(STRINGS ${header} aliases REGEX "^SHMCCL_NCCL_CALL")
list(TRANSFORM aliases REPLACE "^[^,]*, (nccl[A-Za-z]+),.*" "LINKER:--defsym=p\\1=\\1")
target_link_options(shmccl_nccl PRIVATE ${aliases} LINKER:-z,nodelete LINKER:-Bsymbolic-functions LINKER:-z,defs
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/nccl.map)
