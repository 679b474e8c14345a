#include "base/descriptors.h"

#include "base/self.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Under self_lock. */
static int users;
static unsigned placeholders;

void descriptors_reserve_standard(void)
{
    int error = errno;
    self_lock();
    users++;
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++) {
        int placeholder = fcntl(standard, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
        if (placeholder > STDERR_FILENO)
            close(placeholder);
        else if (placeholder >= 0)
            placeholders |= 1U << placeholder;
    }
    self_unlock();
    errno = error;
}

void descriptors_release_standard(void)
{
    int error = errno;
    self_lock();
    for (users--; users == 0 && placeholders; placeholders &= placeholders - 1) {
        int placeholder = __builtin_ctz(placeholders);
        /* The program may have put a file of its own there meanwhile, with dup2. */
        if (fcntl(placeholder, F_GETFL) & O_PATH)
            close(placeholder);
    }
    self_unlock();
    errno = error;
}
