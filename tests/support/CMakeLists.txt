# The harness of the suites. It calls only the public API; a suite links it before the library of its choice.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC PkgConfig::CRITERION Threads::Threads m)
