/* Asynchronous events. A context's async_fd counts those in its queue. */
#include "nic.h"
#include <poll.h>
#include <sys/eventfd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* NULL for an event of the port or the device. */
static _Atomic int *unacknowledged_count(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &((struct cq *)event->element.cq)->unacknowledged_events;
	case IBV_EVENT_QP_FATAL ... IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &((struct qp *)event->element.qp)->unacknowledged_events;
	default:
		return NULL;
	}
}

static void remove_event(struct context *context, int index)
{
	eventfd_t one;
	eventfd_read(context->verbs.context.async_fd, &one);
	context->event_count--;
	memmove(&context->events[index], &context->events[index + 1], (context->event_count - index) * sizeof *context->events);
}

void raise_event(struct ibv_context *c, struct ibv_async_event event)
{
	struct context *context = context_of(c);
	pthread_mutex_lock(&lock);
	if (context->event_count < MAX_EVENTS) {
		context->events[context->event_count++] = event;
		eventfd_write(c->async_fd, 1);
	}
	pthread_mutex_unlock(&lock);
}

/* For an object that is being destroyed. The kernel drops its queued events, and libibverbs waits for
 * the acknowledgement of those that were read. */
void forget_events(struct ibv_context *c, _Atomic int *unacknowledged)
{
	struct context *context = context_of(c);
	pthread_mutex_lock(&lock);
	for (int i = context->event_count; i--;)
		if (unacknowledged_count(&context->events[i]) == unacknowledged)
			remove_event(context, i);
	pthread_mutex_unlock(&lock);
	while (*unacknowledged)
		usleep(100);
}

static bool take_event(struct context *context, struct ibv_async_event *event)
{
	pthread_mutex_lock(&lock);
	bool is_found = context->event_count;
	if (is_found) {
		*event = context->events[0];
		remove_event(context, 0);
		if (unacknowledged_count(event))
			++*unacknowledged_count(event);
	}
	pthread_mutex_unlock(&lock);
	return is_found;
}

int ibv_get_async_event(struct ibv_context *c, struct ibv_async_event *event)
{
	while (!take_event(context_of(c), event)) {
		if (fcntl(c->async_fd, F_GETFL) & O_NONBLOCK) {
			errno = EAGAIN;
			return -1;
		}
		if (poll(&(struct pollfd){ .fd = c->async_fd, .events = POLLIN }, 1, -1) < 0)
			return -1;
	}
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	if (unacknowledged_count(event))
		--*unacknowledged_count(event);
}
