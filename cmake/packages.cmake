find_package(PkgConfig REQUIRED)

# Defines the target PkgConfig::<name>, or stops with the Debian package to install. `module` may end in >=VERSION.
macro(shmccl_require_package name module debian_package)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${module})
    if(NOT ${name}_FOUND)
        string(REGEX REPLACE ">=.*" "" shmccl_module "${module}")
        unset(${name}_OLD_FOUND CACHE)
        pkg_check_modules(${name}_OLD QUIET ${shmccl_module})
        if(${name}_OLD_FOUND)
            message(FATAL_ERROR "shmccl needs ${module}, and found version ${${name}_OLD_VERSION}. "
                                "Install a newer one, and name the folder of its .pc file in PKG_CONFIG_PATH")
        endif()
        message(FATAL_ERROR "${module} was not found. On Debian or Ubuntu: apt install ${debian_package}")
    endif()
endmacro()
