/* libcuda. As in the real one, the memory calls have 64-bit pointers only under their _v2 names. */
#include "gpu.h"
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum { INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_SUPPORTED = 801, NESTING = 16 };

static bool is_initialized;
/* A context is a pointer to the number of its users. */
static int contexts[MAX_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int *current, *pushed[NESTING], depth;

#define NEED_INIT if (!is_initialized) return NOT_INITIALIZED
#define NEED_GPU(gpu) NEED_INIT; if ((gpu) < 0 || (gpu) >= gpu_count()) return INVALID_DEVICE
#define NEED_CONTEXT NEED_INIT; if (!current || !*current) return INVALID_CONTEXT

int cuInit(unsigned flags)
{
	if (setting("MOCKGPU_START_ERROR", 0))
		return setting("MOCKGPU_START_ERROR", 0);
	if (!is_initialized)
		usleep(1000 * setting("MOCKGPU_START_MS", 0));
	is_initialized = !flags && gpu_count();
	return flags ? INVALID_VALUE : is_initialized ? OK : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { return *version = 12080, OK; }
int cuDeviceGetCount(int *count) { NEED_INIT; return *count = gpu_count(), OK; }
int cuDeviceGet(int *device, int ordinal) { NEED_GPU(ordinal); return *device = ordinal, OK; }
int cuDeviceGetName(char *name, int room, int gpu) { NEED_GPU(gpu); return snprintf(name, room, "Mock GPU"), OK; }
int cuDeviceGetPCIBusId(char *id, int room, int gpu) { NEED_GPU(gpu); return snprintf(id, room, "0000:%02X:00.0", bus_of(gpu)), OK; }
int cuDeviceTotalMem_v2(size_t *bytes, int gpu) { NEED_GPU(gpu); return *bytes = setting("MOCKGPU_MEMORY", 1L << 32), OK; }

int cuDeviceGetByPCIBusId(int *device, const char *id)
{
	NEED_INIT;
	unsigned domain, bus, slot;
	if (sscanf(id, "%x:%x:%x", &domain, &bus, &slot) != 3 && sscanf(id, "%x:%x", &bus, &slot) != 2)
		return INVALID_VALUE;
	for (*device = 0; *device < gpu_count(); ++*device)
		if (bus_of(*device) == (int)bus)
			return OK;
	return INVALID_DEVICE;
}

int cuDeviceGetAttribute(int *value, int attribute, int gpu)
{
	enum { PCI_BUS_ID = 33, UNIFIED_ADDRESSING = 41, GPU_DIRECT_RDMA = 116, FLUSH_WRITES_OPTIONS = 117, DMA_BUF = 124 };
	NEED_GPU(gpu);
	*value = attribute == PCI_BUS_ID ? bus_of(gpu) : attribute == DMA_BUF ? setting("MOCKGPU_DMABUF", 1) :
		 attribute == UNIFIED_ADDRESSING || attribute == GPU_DIRECT_RDMA || attribute == FLUSH_WRITES_OPTIONS;
	return OK;
}

int cuDevicePrimaryCtxRetain(int **context, int gpu)
{
	NEED_GPU(gpu);
	pthread_mutex_lock(&lock);
	if (!contexts[gpu]++)
		record("open", gpu, 0);
	pthread_mutex_unlock(&lock);
	*context = &contexts[gpu];
	return OK;
}

int cuDevicePrimaryCtxRelease_v2(int gpu)
{
	NEED_GPU(gpu);
	pthread_mutex_lock(&lock);
	int status = contexts[gpu] ? OK : INVALID_CONTEXT;
	if (!status && !--contexts[gpu])
		end_context(gpu);
	pthread_mutex_unlock(&lock);
	return status;
}

int cuCtxCreate_v2(int **context, unsigned flags, int gpu) { return cuDevicePrimaryCtxRetain(context, gpu) ?: (current = *context, OK); }
int cuCtxDestroy_v2(int *context) { return cuDevicePrimaryCtxRelease_v2(context - contexts); }
int cuCtxSetCurrent(int *context) { NEED_INIT; return current = context, OK; }
int cuCtxGetCurrent(int **context) { NEED_INIT; return *context = current, OK; }
int cuCtxPushCurrent_v2(int *context) { NEED_INIT; return depth == NESTING ? OUT_OF_MEMORY : (pushed[depth++] = current, current = context, OK); }
int cuCtxSynchronize(void) { NEED_CONTEXT; return OK; }
int cuFlushGPUDirectRDMAWrites(int target, int scope) { NEED_CONTEXT; return record("flush", current - contexts, 0), OK; }

int cuCtxPopCurrent_v2(int **context)
{
	NEED_CONTEXT;
	if (context)
		*context = current;
	current = depth ? pushed[--depth] : NULL;
	return OK;
}

int cuMemAlloc_v2(uint64_t *pointer, size_t size) { NEED_CONTEXT; return allocate(current - contexts, size, 0, pointer); }
int cuMemFree_v2(uint64_t pointer) { NEED_CONTEXT; return release(pointer); }
int cuMemAllocHost_v2(void **pointer, size_t size) { NEED_CONTEXT; return posix_memalign(pointer, PAGE, size) ? OUT_OF_MEMORY : OK; }
int cuMemFreeHost(void *pointer) { return free(pointer), OK; }
int cuMemAllocManaged(uint64_t *pointer, size_t size, unsigned flags) { return NOT_SUPPORTED; }
int cuPointerSetAttribute(const void *value, int attribute, uint64_t pointer) { return block_at(pointer) ? OK : INVALID_VALUE; }
int cuMemsetD8_v2(uint64_t to, unsigned char value, size_t length) { NEED_CONTEXT; return fill(to, value, length); }

static int copy_in_context(char *to, const char *from, size_t length) { NEED_CONTEXT; return copy(current - contexts, to, from, length); }
static char *of_either(uint64_t address, size_t length) { return block_at(address) ? bytes_at(address, length) : (char *)address; }

int cuMemcpy(uint64_t to, uint64_t from, size_t length) { return copy_in_context(of_either(to, length), of_either(from, length), length); }
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t length) { return copy_in_context(bytes_at(to, length), from, length); }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t length) { return copy_in_context(to, bytes_at(from, length), length); }
int cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t length) { return copy_in_context(bytes_at(to, length), bytes_at(from, length), length); }

int cuMemGetHandleForAddressRange(int *fd, uint64_t pointer, size_t size, int type, unsigned long long flags)
{
	NEED_CONTEXT;
	if (!setting("MOCKGPU_DMABUF", 1))
		return NOT_SUPPORTED;
	if (type != 1 || flags > 1 || pointer % PAGE || size % PAGE || !bytes_at(pointer, size))
		return INVALID_VALUE;
	record(flags ? "export-pcie" : "export", current - contexts, size);
	return export_range((struct exported){ pointer, size, flags }, fd);
}

int cuGetErrorName(int error, const char **name)
{
	static const char *const names[] = {
		"CUDA_SUCCESS", "CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_NOT_INITIALIZED",
		[NO_DEVICE] = "CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_INVALID_DEVICE", [INVALID_CONTEXT] = "CUDA_ERROR_INVALID_CONTEXT",
		[NOT_FOUND] = "CUDA_ERROR_NOT_FOUND", [NOT_SUPPORTED] = "CUDA_ERROR_NOT_SUPPORTED",
	};
	*name = (unsigned)error <= NOT_SUPPORTED ? names[error] : NULL;
	return *name ? OK : INVALID_VALUE;
}

int cuGetErrorString(int error, const char **text) { return cuGetErrorName(error, text); }

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
	char versioned[128];
	snprintf(versioned, sizeof versioned, "%s_v2", name);
	*function = dlsym(RTLD_DEFAULT, versioned) ?: dlsym(RTLD_DEFAULT, name);
	return *function ? OK : NOT_FOUND;
}
