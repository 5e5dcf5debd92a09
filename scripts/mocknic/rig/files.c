/* Errors, strings, files and mounts. */
#include "rig.h"
#include <stdarg.h>

/* As for env and timeout, 125 tells a failure of the wrapper from one of the command. */
void fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	fputs("mocknic: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	exit(125);
}

void check(int result, const char *step)
{
	if (result < 0)
		fail("%s: %m", step);
}

char *text(const char *format, ...)
{
	char *result;
	va_list arguments;
	va_start(arguments, format);
	check(vasprintf(&result, format, arguments), "format a string");
	va_end(arguments);
	return result;
}

char *dotted(uint32_t address) { return strdup(inet_ntoa((struct in_addr){ htonl(address) })); }

void make_folders(const char *path)
{
	if (!mkdir(path, 0755) || errno == EEXIST)
		return;
	if (errno == ENOENT)
		make_folders(strndup(path, strrchr(path, '/') - path));
	check(mkdir(path, 0755), path);
}

/* Makes the folders on the way. */
void write_bytes(const char *folder, const char *name, const void *bytes, size_t length)
{
	char *path = text("%s/%s", folder, name);
	int fd = creat(path, 0644);
	if (fd < 0 && errno == ENOENT) {
		make_folders(strndup(path, strrchr(path, '/') - path));
		fd = creat(path, 0644);
	}
	check(fd, path);
	check(write(fd, bytes, length), path);
	close(fd);
}

void read_bytes(const char *folder, const char *name, void *bytes, size_t length)
{
	char *path = text("%s/%s", folder, name);
	int fd = open(path, O_RDONLY);
	check(fd, path);
	check(read(fd, bytes, length), path);
	close(fd);
}

void write_line(const char *folder, const char *name, const char *format, ...)
{
	char line[256];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof line - 1, format, arguments);
	va_end(arguments);
	strcat(line, "\n");
	write_bytes(folder, name, line, strlen(line));
}

void bind_mount(const char *from, const char *to)
{
	check(mount(from, to, NULL, MS_BIND | MS_REC, NULL), text("mount %s on %s", from, to));
}
