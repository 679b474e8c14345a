# What pip builds: the Python package, which is also an install prefix. scripts/wheel joins several builds, and
# names a folder in the package for each as PREFIX_IN_PACKAGE.
cmake_minimum_required(VERSION 3.22)
project(shmccl_python NONE)

# NVIDIA's wheels lack two names that nvcc and CMake look for, lib64 and libcudart.so. A tree of links adds them.
if(PYPI_TOOLKIT)
    set(toolkit ${PROJECT_BINARY_DIR}/toolkit)
    file(REMOVE_RECURSE ${toolkit})
    file(MAKE_DIRECTORY ${toolkit}/bin ${toolkit}/lib)
    file(GLOB parts RELATIVE ${PYPI_TOOLKIT} ${PYPI_TOOLKIT}/bin/* ${PYPI_TOOLKIT}/lib/*)
    foreach(part include nvvm ${parts})
        file(CREATE_LINK ${PYPI_TOOLKIT}/${part} ${toolkit}/${part} SYMBOLIC)
    endforeach()
    file(CREATE_LINK lib ${toolkit}/lib64 SYMBOLIC)
    file(CREATE_LINK libcudart.so.13 ${toolkit}/lib/libcudart.so SYMBOLIC)
    set(CMAKE_CUDA_COMPILER ${toolkit}/bin/nvcc CACHE FILEPATH "The CUDA compiler" FORCE)
endif()

set(CMAKE_INSTALL_LIBDIR lib)
add_subdirectory(.. shmccl EXCLUDE_FROM_ALL)
foreach(variable SHMCCL_HAVE_CUDA CUDAToolkit_VERSION_MAJOR CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    get_directory_property(${variable} DIRECTORY .. DEFINITION ${variable})
endforeach()

set(prefix shmccl/${PREFIX_IN_PACKAGE})

# The prefix has its own copy of the CUDA runtime, since the toolkit may be gone once pip has finished.
# Under its real name it gives way to the copy that PyTorch has loaded, and to the simulator's.
if(SHMCCL_HAVE_CUDA)
    file(REAL_PATH ${CUDA_cudart_LIBRARY} runtime)
    install(FILES ${runtime} DESTINATION ${prefix}/lib RENAME libcudart.so.${CUDAToolkit_VERSION_MAJOR})
    set_target_properties(shmccl_nccl PROPERTIES EXCLUDE_FROM_ALL OFF INSTALL_RPATH_USE_LINK_PATH OFF)
    install(TARGETS shmccl_nccl LIBRARY DESTINATION ${prefix}/lib/shmccl/nccl/lib NAMELINK_SKIP)
endif()

# So the toolkit's folder stays out of the RUNPATH. Those of hwloc and Jansson go in, unless they are the system's.
set(library_folders ${HWLOC_LIBRARY_DIRS} ${JANSSON_LIBRARY_DIRS})
list(REMOVE_ITEM library_folders ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
set_property(TARGET shmccl shmccl_command APPEND PROPERTY INSTALL_RPATH ${library_folders})
set_target_properties(shmccl shmccl_command PROPERTIES EXCLUDE_FROM_ALL OFF INSTALL_RPATH_USE_LINK_PATH OFF)

# A wheel holds no symbolic links, so the library is one file, under its soname.
set_property(TARGET shmccl PROPERTY VERSION)
install(TARGETS shmccl LIBRARY DESTINATION ${prefix}/lib NAMELINK_SKIP)
install(TARGETS shmccl_command RUNTIME DESTINATION ${prefix}/bin)
install(DIRECTORY ../include/shmccl DESTINATION ${prefix}/include)
