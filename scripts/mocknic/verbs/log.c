/* What the mock says: MOCKNIC_LOG, and the last words when a program breaks a rule. */
#include "nic.h"
#include <stdarg.h>

void misuse(const char *what)
{
	fprintf(stderr, "mocknic: %s\n", what);
	abort();
}

/* The file is open only for the one write, so that it does not count as a leak and lines do not mix. */
void log_line(const char *event, const struct port *port, const char *format, ...)
{
	const char *path = getenv("MOCKNIC_LOG");
	char fields[256], line[384];
	va_list arguments;
	if (!path || !*path)
		return;
	va_start(arguments, format);
	vsnprintf(fields, sizeof fields, format, arguments);
	va_end(arguments);
	int length = snprintf(line, sizeof line, "event=%s host=%d pid=%d device=%s %s\n", event, port->host, getpid(),
			      port->device, fields);
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
	if (fd < 0 || write(fd, line, length) != length)
		misuse("cannot write to MOCKNIC_LOG");
	close(fd);
}
