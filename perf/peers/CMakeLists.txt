# bench_<peer> is `shmccl bench` with a peer's library in the loop. Each is built if its library is found.
add_library(peer_main OBJECT main.c)
target_link_libraries(peer_main PUBLIC shmccl_cli)
add_custom_target(peers)

function(shmccl_add_peer name source)
    add_executable(bench_${name} ${source})
    target_link_libraries(bench_${name} PRIVATE peer_main ${ARGN})
    add_dependencies(peers bench_${name})
endfunction()

shmccl_add_peer(floor floor.c)

# This has no peer in it. It measures how shmccl's own costs grow.
add_executable(scaling scaling.c)
target_include_directories(scaling PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(scaling PRIVATE shmccl)
add_dependencies(peers scaling)

pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c)
if(OPENMPI_FOUND)
    shmccl_add_peer(openmpi mpi.c PkgConfig::OPENMPI)
endif()
pkg_check_modules(MPICH QUIET IMPORTED_TARGET mpich)
if(MPICH_FOUND)
    shmccl_add_peer(mpich mpi.c PkgConfig::MPICH)
endif()

# Further MPIs: each is installed in, or linked from, a folder under mpi/ in the build folder.
file(GLOB prefixes ${PROJECT_BINARY_DIR}/mpi/*)
foreach(prefix ${prefixes})
    cmake_path(GET prefix FILENAME name)
    # As plain flags, since CMake would warn that this MPI's own hwloc hides the system's.
    shmccl_add_peer(${name} mpi.c -lmpi)
    target_link_options(bench_${name} PRIVATE -L${prefix}/lib LINKER:-rpath,${prefix}/lib)
    target_include_directories(bench_${name} SYSTEM PRIVATE ${prefix}/include)
endforeach()

find_library(GLOO_LIBRARY gloo)
if(GLOO_LIBRARY)
    enable_language(CXX)
    shmccl_add_peer(gloo gloo.cc ${GLOO_LIBRARY})
    # Gloo's sums are templates, which get the best instructions of this machine only here.
    target_compile_options(bench_gloo PRIVATE -march=native)
    set_target_properties(bench_gloo PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
endif()

if(SHMCCL_HAVE_CUDA)
    # This has no peer either. It reads the simulator's counts.
    add_executable(counts counts.c)
    target_link_libraries(counts PRIVATE shmccl_cli ${CMAKE_DL_LIBS})
    add_dependencies(peers counts)

    find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
    if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
        shmccl_add_peer(nccl nccl.c ${NCCL_LIBRARY})
        target_include_directories(bench_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    endif()
endif()
