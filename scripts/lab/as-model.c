/* Preloaded in a lab guest, this gives the real siw device the identity, the limits and the missing verbs of one of
 * the mock's iWARP models. MOCKNIC_MODEL names it. The script as-model builds and preloads this. */
#include "../mocknic/common/model.h"
#include <dlfcn.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#undef ibv_query_port
#undef ibv_reg_mr

/* libibverbs also has a version 1.0 of these, with other structures. */
#define REAL(name) ((typeof(&name))dlvsym(RTLD_NEXT, #name, "IBVERBS_1.1"))
#define LOWER(limit, most) ((limit) = (uint32_t)(limit) < (most) ? (uint32_t)(limit) : (most))

/* siw keeps inline data in the space of five SGEs. */
enum { SIW_INLINE = 80 };

static const struct model *model;
static struct ibv_context_ops siw_ops;
static int (*siw_query_device_ex)(struct ibv_context *, const struct ibv_query_device_ex_input *, struct ibv_device_attr_ex *, size_t);

/* A QP that was granted more inline data than siw takes. Longer data is copied to registered slots. */
struct long_inline {
	struct ibv_qp *qp;
	uint32_t slot_bytes, slot_count;
	uint64_t used;
	struct ibv_mr *slots; /* NULL until the first use */
};
static void *long_inline_qps;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) static void start(void)
{
	model = find_model(getenv("MOCKNIC_MODEL") ?: "");
	if (model && model->transport == IBV_TRANSPORT_IWARP)
		return;
	fputs("as-model: the model must be cxgb4, irdma-iwarp or erdma\n", stderr);
	exit(125);
}

static bool is_siw(const struct ibv_context *context) { return context->device->transport_type == IBV_TRANSPORT_IWARP; }
static bool lacks(const struct ibv_context *context, enum verb verb) { return is_siw(context) && !(model->verbs & verb); }
static void *refuse(int code) { errno = code; return NULL; }

/* A limit is the lower of the model's and siw's. */
static void impose(struct ibv_device_attr *attr)
{
	strcpy(attr->fw_ver, model->firmware);
	attr->vendor_id = model->vendor_id;
	attr->vendor_part_id = model->part_id;
	LOWER(attr->max_qp_wr, model->max_qp_wr);
	LOWER(attr->max_cqe, model->max_cqe);
	LOWER(attr->max_sge, model->max_send_sge);
	LOWER(attr->max_sge, model->max_recv_sge);
	LOWER(attr->max_sge_rd, model->max_read_sge);
	LOWER(attr->max_qp_rd_atom, model->reads_in);
	LOWER(attr->max_qp_init_rd_atom, model->reads_out);
	LOWER(attr->max_srq_sge, model->max_recv_sge);
	if (!(model->verbs & CREATE_SRQ))
		attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	int error = siw_query_device_ex(context, input, attr, size);
	if (!error)
		impose(&attr->orig_attr);
	return error;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int error = REAL(ibv_query_device)(context, attr);
	if (!error && is_siw(context))
		impose(attr);
	return error;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	int error = REAL(ibv_query_port)(context, port, attr);
	if (!error && is_siw(context))
		((struct ibv_port_attr *)attr)->max_msg_sz = model->max_message;
	return error;
}

static int by_qp(const void *a, const void *b)
{
	uintptr_t left = (uintptr_t)((struct long_inline *)a)->qp, right = (uintptr_t)((struct long_inline *)b)->qp;
	return (left > right) - (left < right);
}

static struct long_inline *long_inline_of(struct ibv_qp *qp)
{
	pthread_mutex_lock(&lock);
	struct long_inline **found = tfind(&(struct long_inline){ .qp = qp }, &long_inline_qps, by_qp);
	struct long_inline *record = found ? *found : NULL;
	pthread_mutex_unlock(&lock);
	return record;
}

/* Returns false where the data is longer than the QP was granted. */
static bool copy_to_slot(struct long_inline *record, const struct ibv_send_wr *wr, uint64_t length, struct ibv_sge *slot)
{
	if (!record || length > record->slot_bytes)
		return false;
	size_t bytes = (size_t)record->slot_bytes * record->slot_count;
	if (!record->slots && !(record->slots = REAL(ibv_reg_mr)(record->qp->pd, calloc(1, bytes), bytes, 0)))
		return false;
	char *to = (char *)record->slots->addr + record->used % record->slot_count * record->slot_bytes;
	*slot = (struct ibv_sge){ (uintptr_t)to, length, record->slots->lkey };
	for (int i = 0; i < wr->num_sge; to += wr->sg_list[i++].length)
		memcpy(to, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
	return true;
}

static int post_one(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;
	struct ibv_sge slot;
	uint64_t length = 0;
	if ((uint32_t)wr.num_sge > (wr.opcode == IBV_WR_RDMA_READ ? model->max_read_sge : model->max_send_sge))
		return EINVAL;
	for (int i = 0; i < wr.num_sge; i++)
		length += wr.sg_list[i].length;
	wr.next = NULL;
	if (!(wr.send_flags & IBV_SEND_INLINE) || length <= SIW_INLINE)
		return siw_ops.post_send(qp, &wr, &bad);
	struct long_inline *record = long_inline_of(qp);
	if (!copy_to_slot(record, &wr, length, &slot))
		return EINVAL;
	wr.sg_list = &slot;
	wr.num_sge = 1;
	wr.send_flags &= ~IBV_SEND_INLINE;
	int error = siw_ops.post_send(qp, &wr, &bad);
	record->used += !error;
	return error;
}

/* cxgb4 learns of the failure from a status page, so this asks the kernel and does not go by qp->state. */
static bool refuses_posts(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { 0 };
	struct ibv_qp_init_attr init;
	if (!(model->quirks & FAILED_QP_REFUSES))
		return false;
	return qp->state == IBV_QPS_ERR || (!REAL(ibv_query_qp)(qp, &attr, IBV_QP_STATE, &init) && attr.qp_state == IBV_QPS_ERR);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int error = refuses_posts(qp) ? -EINVAL : 0;
	while (wr && !error && !(error = post_one(qp, *wr)))
		wr = wr->next;
	*bad = wr;
	return error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	*bad = wr;
	return refuses_posts(qp) ? -EINVAL : siw_ops.post_recv(qp, wr, bad);
}

/* librdmacm opens its devices through this too. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);
	if (!context || !is_siw(context))
		return context;
	struct verbs_context *verbs = verbs_get_ctx(context);
	siw_ops = context->ops;
	siw_query_device_ex = verbs->query_device_ex;
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	verbs->query_device_ex = query_device_ex;
	/* No iWARP model has these, and the inline functions of verbs.h give EOPNOTSUPP for NULL. */
	verbs->create_qp_ex = NULL;
	verbs->alloc_td = NULL;
	return context;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	if (!is_siw(pd->context))
		return REAL(ibv_create_qp)(pd, init);
	if (!grant_qp(model, init, 0))
		return NULL;
	uint32_t granted = init->cap.max_inline_data;
	LOWER(init->cap.max_inline_data, SIW_INLINE);
	struct ibv_qp *qp = REAL(ibv_create_qp)(pd, init);
	if (granted <= SIW_INLINE)
		return qp;
	init->cap.max_inline_data = granted;
	if (!qp)
		return NULL;
	/* siw rounds the depth up to a power of two, and a slot is filled before the queue may turn out to be full. */
	struct long_inline *record = malloc(sizeof *record);
	*record = (struct long_inline){ .qp = qp, .slot_bytes = granted, .slot_count = 2 * init->cap.max_send_wr + 1 };
	pthread_mutex_lock(&lock);
	tsearch(record, &long_inline_qps, by_qp);
	pthread_mutex_unlock(&lock);
	return qp;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	const struct long_inline *record = long_inline_of(qp);
	int error = REAL(ibv_query_qp)(qp, attr, mask, init);
	if (!error && record)
		attr->cap.max_inline_data = init->cap.max_inline_data = record->slot_bytes;
	return error;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct long_inline *record = long_inline_of(qp);
	/* The record goes first, as another thread's new QP may get this address. */
	pthread_mutex_lock(&lock);
	if (record)
		tdelete(record, &long_inline_qps, by_qp);
	pthread_mutex_unlock(&lock);
	int error = REAL(ibv_destroy_qp)(qp);
	if (record && record->slots) {
		void *bytes = record->slots->addr;
		REAL(ibv_dereg_mr)(record->slots);
		free(bytes);
	}
	free(record);
	return error;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *user, struct ibv_comp_channel *channel, int vector)
{
	if (is_siw(context) && (uint32_t)entries > model->max_cqe)
		return refuse(EINVAL);
	return REAL(ibv_create_cq)(context, entries, user, channel, vector);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	if (lacks(pd->context, CREATE_SRQ))
		return refuse(EOPNOTSUPP);
	if (is_siw(pd->context) && init->attr.max_sge > model->max_recv_sge)
		return refuse(EINVAL);
	return REAL(ibv_create_srq)(pd, init);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return lacks(pd->context, CREATE_AH) ? refuse(EOPNOTSUPP) : REAL(ibv_create_ah)(pd, attr);
}
