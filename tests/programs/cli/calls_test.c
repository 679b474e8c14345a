/* scripts/check-calls, on a small CMake project. */
#include "support/shell.h"

#include <criterion/criterion.h>

/* a() calls b(), and b() calls a(). `cmake` says which files make up which targets. */
#define PROJECT(cmake)                                                                                       \
    "check=$PWD/scripts/check-calls && cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && "                        \
    "echo 'void b(void); void a(void) { b(); }' >a.c && echo 'void a(void); void b(void) { a(); }' >b.c && " \
    "printf 'cmake_minimum_required(VERSION 3.20)\\nproject(planted C)\\n" cmake "' >CMakeLists.txt && "
#define CONFIGURE CMAKE " -S . -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON " CMAKE_TOOLS " >&2 && "
#define BUILD CONFIGURE CMAKE " --build build >&2 && "
#define CHECK_CALLS "{ $check build; echo status $?; } | sed \"s#$PWD/##g\""

Test(calls, a_circle_between_the_files_of_a_target_is_named, .timeout = 120)
{
    shell_expect(PROJECT("add_library(both a.c b.c)") BUILD CHECK_CALLS, 0,
                 "a circle of calls in both: a.c b.c\nstatus 1\n");
}

Test(calls, other_targets_and_the_objects_of_removed_files_do_not_count, .timeout = 120)
{
    shell_expect(PROJECT("add_library(one a.c b.c)\\nadd_library(two b.c)") BUILD
                 "sed -i 's/a.c b.c/a.c/' CMakeLists.txt && " BUILD CHECK_CALLS,
                 0, "status 0\n");
}

Test(calls, a_folder_in_which_nothing_is_built_does_not_pass, .timeout = 120)
{
    shell_expect_error(PROJECT("add_library(both a.c b.c)") CONFIGURE "$check build", 1, "nothing is built");
}
