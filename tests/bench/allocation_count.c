/* Preloaded, this counts each thread's allocations for the bench's `submit` rows. It leaves out the
 * CUDA driver's own, which any launch of a kernel would make. */
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT() count_call((uintptr_t)__builtin_return_address(0))

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
size_t allocation_count(void);

static _Thread_local struct {
    size_t count;
    bool has_searched;
    uintptr_t driver_start, driver_size; /* of its code */
} own __attribute__((tls_model("initial-exec")));

static void count_call(uintptr_t caller) {
    own.count += caller - own.driver_start >= own.driver_size;
}

static int find_driver(struct dl_phdr_info *library, size_t size, void *unused) {
    for (int i = 0; strstr(library->dlpi_name, "libcuda.so") && i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_LOAD && library->dlpi_phdr[i].p_flags & PF_X) {
            own.driver_start = library->dlpi_addr + library->dlpi_phdr[i].p_vaddr;
            own.driver_size = library->dlpi_phdr[i].p_memsz;
        }
    return 0;
}

size_t allocation_count(void) {
    if (!own.has_searched)
        dl_iterate_phdr(find_driver, NULL);
    own.has_searched = true;
    return own.count;
}

void *malloc(size_t size) {
    COUNT();
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size) {
    COUNT();
    return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size) {
    COUNT();
    return __libc_realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size) {
    COUNT();
    return __libc_memalign(alignment, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size) {
    COUNT();
    *memptr = __libc_memalign(alignment, size);
    return *memptr ? 0 : ENOMEM;
}
