# shmccl_internal is the library's code with every symbol in reach, for the command and the unit tests.
# The shared library is made of the same objects, and exports the public API alone.
file(GLOB sources CONFIGURE_DEPENDS base/*.c topo/*.c plan/*.c bootstrap/*.c monitor/*.c host/*/*.c comm/*.c ddp/*.c)
if(SHMCCL_HAVE_CUDA)
    file(GLOB gpu_sources CONFIGURE_DEPENDS ../cuda/*/*.c ../cuda/*/*.cu)
    list(FILTER gpu_sources EXCLUDE REGEX "/cuda/stub/")
    # Some packagings of the toolkit leave NVTX out.
    find_file(NVTX_HEADER nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    if(NOT NVTX_HEADER)
        list(TRANSFORM gpu_sources REPLACE "runtime/nvtx\\.c$" "stub/nvtx.c")
    endif()
else()
    file(GLOB gpu_sources CONFIGURE_DEPENDS ../cuda/stub/*.c)
endif()

# These two run only on CPUs that have the instructions.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_source_files_properties(host/reduce/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
    set_source_files_properties(host/reduce/avx512.c PROPERTIES COMPILE_OPTIONS
                                "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mf16c")
endif()

add_library(shmccl_internal STATIC ${sources} ${gpu_sources})
target_include_directories(shmccl_internal PUBLIC ${PROJECT_SOURCE_DIR}/include . ${PROJECT_SOURCE_DIR})
target_compile_options(shmccl_internal PRIVATE $<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition>)
set(dependencies ${CMAKE_DL_LIBS} Threads::Threads PkgConfig::HWLOC m rt $<$<BOOL:${SHMCCL_HAVE_CUDA}>:CUDA::cudart>)
target_link_libraries(shmccl_internal PUBLIC ${dependencies})

add_library(shmccl SHARED $<TARGET_OBJECTS:shmccl_internal>)
add_library(shmccl::shmccl ALIAS shmccl)
target_include_directories(shmccl PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(shmccl PRIVATE ${dependencies})
# The library registers an exit handler, which dlclose would leave dangling.
target_link_options(shmccl PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/shmccl.map LINKER:-z,nodelete)
set_target_properties(shmccl PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINKER_LANGUAGE C)

# The static library is one object in which all other symbols are local, so that none clashes with a user's.
set(object ${CMAKE_CURRENT_BINARY_DIR}/shmccl.o)
add_custom_command(OUTPUT ${object} DEPENDS shmccl_internal VERBATIM
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${object} -Wl,--force-group-allocation,--whole-archive
            $<TARGET_FILE:shmccl_internal>
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=shmccl_* ${object})
add_library(shmccl_static STATIC ${object})
add_library(shmccl::static ALIAS shmccl_static)
target_include_directories(shmccl_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(shmccl_static PRIVATE ${dependencies} $<$<BOOL:${SHMCCL_HAVE_CUDA}>:stdc++>)
set_target_properties(shmccl_static PROPERTIES OUTPUT_NAME shmccl EXPORT_NAME static LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

if(SHMCCL_HAVE_CUDA)
    add_subdirectory(nccl)
endif()
