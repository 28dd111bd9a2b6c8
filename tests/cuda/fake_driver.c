/* As much of the CUDA driver as numba-cuda's host code needs, on a machine with no GPU.
 * It reports one device of compute capability 9.0 with 80 GiB. Memory is the host's, reserved but not committed, and
 * copies are real. A launch runs nothing; its shape is kept for the test to read. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, PAGE = 4096 };
enum { MAX_THREADS_PER_BLOCK = 1, CAPABILITY_MAJOR = 75 };
typedef struct { unsigned grid[3], block[3]; } LaunchConfig;

static const size_t CAPACITY = (size_t)80 << 30;
static size_t bytes_in_use;
static char handles[1 << 16];
static size_t n_handles;
static _Thread_local void *current_context;

size_t bytes_sent, last_blocks, last_threads;

static int succeed(void) { return SUCCESS; }

static int new_handle(void **handle) {
    *handle = &handles[n_handles++ % sizeof handles];
    return SUCCESS;
}

int cuInit(unsigned flags) { return SUCCESS; }
int cuDriverGetVersion(int *version) { *version = 13050; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = 1; return SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return SUCCESS; }
int cuDeviceGetName(char *name, int length, int device) { strncpy(name, "fake", length); return SUCCESS; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 7, 16); return SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == CAPABILITY_MAJOR ? 9 : attribute == MAX_THREADS_PER_BLOCK ? 1024 : 0;
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &bytes_in_use; return SUCCESS; }
int cuCtxGetDevice(int *device) { *device = 0; return SUCCESS; }
int cuCtxGetCurrent(void **context) { *context = current_context; return SUCCESS; }
int cuCtxSetCurrent(void *context) { current_context = context; return SUCCESS; }
int cuCtxPushCurrent(void *context) { return cuCtxSetCurrent(context); }

int cuCtxPopCurrent(void **context) {
    if (context) cuCtxGetCurrent(context);
    return cuCtxSetCurrent(NULL);
}

int cuMemGetInfo(size_t *free, size_t *total) {
    *free = CAPACITY - bytes_in_use;
    *total = CAPACITY;
    return SUCCESS;
}

/* The page before each allocation holds its size. */
int cuMemAlloc(char **address, size_t size) {
    if (size > CAPACITY - bytes_in_use) return OUT_OF_MEMORY;
    char *start = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return OUT_OF_MEMORY;
    *(size_t *)start = size;
    bytes_in_use += size;
    *address = start + PAGE;
    return SUCCESS;
}

int cuMemFree(char *address) {
    size_t size = *(size_t *)(address - PAGE);
    bytes_in_use -= size;
    return munmap(address - PAGE, PAGE + size);
}

int cuMemcpyDtoH(void *to, const void *from, size_t size) { memcpy(to, from, size); return SUCCESS; }

int cuMemcpyHtoD(void *to, const void *from, size_t size) {
    bytes_sent += size;
    memcpy(to, from, size);
    return SUCCESS;
}

int cuLibraryLoadData(void **library) { return new_handle(library); }
int cuLibraryGetModule(void **module) { return new_handle(module); }
int cuLibraryGetKernel(void **kernel) { return new_handle(kernel); }
int cuKernelGetFunction(void **function) { return new_handle(function); }
int cuKernelGetAttribute(int *value) { *value = 0; return SUCCESS; }

int cuLaunchKernelEx(const LaunchConfig *config) {
    last_blocks = config->grid[0];
    last_threads = config->block[0];
    return SUCCESS;
}

/* The bindings find every other function through this one. Those that are not above do nothing. */
int cuGetProcAddress_v2(const char *name, void **function, int version, size_t flags, int *status) {
    Dl_info this_file;
    dladdr(handles, &this_file);
    void *found = dlsym(dlopen(this_file.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
    *function = strcmp(name, "cuGetProcAddress") == 0 ? (void *)cuGetProcAddress_v2 : found ? found : (void *)succeed;
    if (status) *status = SUCCESS;
    return SUCCESS;
}
