/* Makes this process's memory reachable by its peers. */
#include "nic.h"

int memory_fd;
struct directory *directory;
_Alignas(PAGE) struct region regions[MRS];

static void *map_at(void *at, int fd, uint64_t address, uint64_t length)
{
	uint64_t lead = address % PAGE;
	char *pages = mmap(at, lead + length, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0), fd, address - lead);
	if (pages == MAP_FAILED)
		misuse("cannot map shared memory");
	return pages + lead;
}

void *map_shared(int fd, uint64_t address, uint64_t length) { return map_at(NULL, fd, address, length); }

void unmap_shared(void *address, uint64_t length)
{
	uint64_t lead = (uint64_t)address % PAGE;
	munmap((char *)address - lead, lead + length);
}

/* Memory that all hosts of a rig share; outside a rig, all processes of the user. */
void *map_rig_file(const char *name, size_t bytes)
{
	char path[64];
	if (getenv(HOST_FOLDER_VARIABLE))
		snprintf(path, sizeof path, RIG_FOLDER "/%s", name);
	else
		snprintf(path, sizeof path, "/dev/shm/mocknic-%d-%s", getuid(), name);
	int fd = open(path, O_CREAT | O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, bytes))
		misuse("cannot create shared memory");
	void *memory = map_shared(fd, 0, bytes);
	close(fd);
	return memory;
}

/* Moves whole pages into the memfd, with their contents. */
void share(void *address, uint64_t length)
{
	uint64_t first = (uint64_t)address / PAGE * PAGE, end = ((uint64_t)address + length + PAGE - 1) / PAGE * PAGE;
	for (uint64_t at = first; at < end;) {
		ssize_t copied = pwrite(memory_fd, (void *)at, end - at, at);
		if (copied <= 0)
			misuse("registered memory that is not mapped");
		at += copied;
	}
	map_at((void *)first, memory_fd, first, end - first);
}

void *shared_alloc(size_t bytes)
{
	void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	share(address, bytes);
	return address;
}

/* Peers may still be looking: they see zeros, and the address is never used again. */
int shared_free(void *address, size_t bytes)
{
	bytes = (bytes + PAGE - 1) / PAGE * PAGE;
	mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	return fallocate(memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (uint64_t)address, bytes);
}

void start_shared_memory(void)
{
	_Static_assert(sizeof regions % PAGE == 0, "sharing the table must not share its neighbours");
	directory = map_rig_file("qps", sizeof *directory);
	memory_fd = memfd_create("mocknic", MFD_CLOEXEC);
	if (ftruncate(memory_fd, 1ull << 48))
		misuse("cannot create shared memory");
	share(regions, sizeof regions);
}
