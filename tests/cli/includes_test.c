#include "support/shell.h"

#include <criterion/criterion.h>

Test(includes, the_linter_names_those_that_point_the_wrong_way, .timeout = 120)
{
    shell_expect("check=$PWD/scripts/check-includes && cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && "
                 "mkdir -p src/shm && printf '#include %s\\n' '\"base/log.h\"' '\"comm/comm.h\"' '<cuda.h>' "
                 "'\"shm/team.h\"' >src/shm/new.c && $check src/shm/new.c",
                 1,
                 "src/shm/new.c:2: src/shm must not include \"comm/comm.h\"\n"
                 "src/shm/new.c:3: src/shm must not include <cuda.h>\n");
}
