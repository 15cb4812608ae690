#include "ipc/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

void *shared_create(const char *label, size_t size, int *fd, struct error *error) {
    int memfd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *memory = NULL;

    if (memfd < 0 || ftruncate(memfd, (off_t)size) < 0 ||
        fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        error_from_errno(error, "create shared memory");
    else
        memory = shared_map(memfd, size, error);
    if (memory)
        *fd = memfd;
    else if (memfd >= 0)
        close(memfd);
    return memory;
}

static bool check_memfd(int fd, size_t size, struct error *error) {
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs filesystem;
    struct stat file;

    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return error_set(error, ERROR_INVALID,
                         "the descriptor must be a memfd sealed against shrinking (F_SEAL_SHRINK)");
    if (fstat(fd, &file) < 0 || fstatfs(fd, &filesystem) < 0)
        return error_from_errno(error, "examine the descriptor");
    /* A hole punched into huge pages may be impossible to fill again, and that is a SIGBUS. */
    if (filesystem.f_type == HUGETLBFS_MAGIC)
        return error_set(error, ERROR_INVALID, "the descriptor must not be made with MFD_HUGETLB");
    if ((size_t)file.st_size < size)
        return error_set(error, ERROR_INVALID, "\"size\" is %zu, but the memfd has only %zu bytes",
                         size, (size_t)file.st_size);
    return true;
}

void *shared_map(int fd, size_t size, struct error *error) {
    if (!check_memfd(fd, size, error))
        return NULL;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory != MAP_FAILED)
        return memory;
    if (errno == EACCES || errno == EPERM)
        error_set(error, ERROR_INVALID, "the descriptor must be a memfd that can be written");
    else
        error_from_errno(error, "map shared memory");
    return NULL;
}
