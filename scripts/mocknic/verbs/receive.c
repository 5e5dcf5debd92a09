/* Receive queues, a QP's own and shared ones. */
#include "transfer.h"

static size_t slot_bytes(uint32_t max_sge) { return sizeof(struct receive) + max_sge * sizeof(struct ibv_sge); }

size_t receive_queue_bytes(uint32_t depth, uint32_t max_sge)
{
	return sizeof(struct receive_queue) + ring_size(depth) * slot_bytes(max_sge);
}

void init_receive_queue(struct receive_queue *queue, uint32_t depth, uint32_t max_sge)
{
	*queue = (struct receive_queue){
		.mask = ring_size(depth) - 1, .slot_bytes = slot_bytes(max_sge), .depth = depth, .max_sge = max_sge,
	};
}

HOT int add_receives(struct receive_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		uint64_t tail = atomic_load_explicit(&queue->tail, memory_order_relaxed);
		struct receive *slot = receive_at(queue, tail);
		*bad = wr;
		if ((uint32_t)wr->num_sge > queue->max_sge)
			return EINVAL;
		if (tail - atomic_load_explicit(&queue->head, memory_order_acquire) == queue->depth)
			return ENOMEM;
		slot->wr_id = wr->wr_id;
		slot->count = wr->num_sge;
		/* As irdma does, even for a list of no entries. */
		if (wr->sg_list)
			(void)*(volatile uint64_t *)&wr->sg_list->addr;
		for (int i = 0; i < wr->num_sge; i++)
			slot->sge[i] = wr->sg_list[i];
		atomic_store_explicit(&queue->tail, tail + 1, memory_order_release);
	}
	return 0;
}

/* Moves the QP to the error state and flushes its receives. Those of an SRQ stay for the other QPs. */
void fail_qp(struct qp *qp)
{
	bool was_working = qp->ibv.state != IBV_QPS_ERR;
	qp->ibv.state = IBV_QPS_ERR;
	qp->is_direct = false;
	if (qp->ibv.srq) {
		if (was_working)
			raise_event(qp->ibv.context,
				    (struct ibv_async_event){ .element.qp = &qp->ibv, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED });
		return;
	}
	struct ibv_wc wc = { .status = IBV_WC_WR_FLUSH_ERR, .opcode = GARBAGE_OPCODE, .qp_num = qp->ibv.qp_num };
	for (uint64_t head = atomic_exchange(&qp->queue->head, qp->queue->tail); head < qp->queue->tail; head++) {
		wc.wr_id = receive_at(qp->queue, head)->wr_id;
		complete_receive((struct cq *)qp->ibv.recv_cq, NULL, wc);
	}
}

/* Only a process itself can raise its events, so this one travels through the peer's CQ. */
void send_event(const struct peer *peer, enum ibv_event_type type)
{
	complete_receive(peer->cq, IS_EVENT, (struct ibv_wc){ .wr_id = (uint64_t)peer->qp->own_address, .opcode = (int)type, .qp_num = peer->number });
}

/* A responder that refuses a request fails too. `status` is the requester's. */
void fail_peer(const struct peer *peer, int status)
{
	if (status != IBV_WC_REM_OP_ERR)
		send_event(peer, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
	peer->qp->ibv.state = IBV_QPS_ERR;
	struct taken_receive taken;
	while (!peer->qp->ibv.srq && take_receive(peer->queue, &taken))
		complete_receive(peer->cq, NULL, (struct ibv_wc){
			.wr_id = taken.wr_id, .status = IBV_WC_WR_FLUSH_ERR, .opcode = GARBAGE_OPCODE, .qp_num = peer->number,
		});
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	*bad = wr;
	if (ibv->state == IBV_QPS_RESET || ibv->srq)
		return EINVAL;
	if (ibv->state == IBV_QPS_ERR && qp->model->quirks & FAILED_QP_REFUSES)
		return -EINVAL;
	int error = add_receives(qp->queue, wr, bad);
	if (ibv->state == IBV_QPS_ERR)
		fail_qp(qp);
	return error;
}

int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct srq *srq = (struct srq *)ibv;
	pthread_mutex_lock(&srq->lock);
	int error = add_receives(srq->queue, wr, bad);
	pthread_mutex_unlock(&srq->lock);
	return error;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	const struct model *model = context_of(pd->context)->model;
	const struct ibv_srq_attr *attr = &init->attr;
	if (!(model->verbs & CREATE_SRQ))
		return refuse(EOPNOTSUPP);
	if (!attr->max_wr || attr->max_wr >= model->max_qp_wr || attr->max_sge > model->max_recv_sge)
		return refuse(EINVAL);
	struct srq *srq = malloc(sizeof *srq);
	size_t bytes = receive_queue_bytes(attr->max_wr, attr->max_sge);
	*srq = (struct srq){
		.ibv = { .context = pd->context, .srq_context = init->srq_context, .pd = pd },
		.queue = shared_alloc(bytes), .bytes = bytes, .lock = PTHREAD_MUTEX_INITIALIZER,
	};
	init_receive_queue(srq->queue, attr->max_wr, attr->max_sge);
	ADD_USERS(pd, 1);
	return &srq->ibv;
}

int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	const struct receive_queue *queue = ((struct srq *)ibv)->queue;
	*attr = (struct ibv_srq_attr){ .max_wr = queue->depth, .max_sge = queue->max_sge };
	return 0;
}

int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask) { return EOPNOTSUPP; }

int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct srq *srq = (struct srq *)ibv;
	if (ibv->handle)
		return EBUSY;
	ADD_USERS(ibv->pd, -1);
	shared_free(srq->queue, srq->bytes);
	free(srq);
	return 0;
}
