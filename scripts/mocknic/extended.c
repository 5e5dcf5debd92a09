/* The extended verbs of the mock NIC, offered under MOCKNIC_EXTENDED. Included by mocknic.c.
 * They are thin over the classic ones, and abort where the manuals' order of calls is broken. */

static struct cq *polled(struct ibv_cq_ex *ex)
{
	if (!((struct cq *)ex)->is_polling) misuse("an extended CQ was used outside a poll that found something");
	return (struct cq *)ex;
}

static int fetch(struct cq *cq)
{
	if (!poll_cq(&cq->ibv, 1, &cq->current)) return ENOENT;
	cq->ex.wr_id = cq->current.wr_id;
	cq->ex.status = cq->current.status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct cq *cq = (struct cq *)ex;
	if (cq->is_polling || attr->comp_mask) misuse("ibv_start_poll without ibv_end_poll");
	return (cq->is_polling = !fetch(cq)) ? 0 : ENOENT;
}
static int next_poll(struct ibv_cq_ex *ex) { return fetch(polled(ex)); }
static void end_poll(struct ibv_cq_ex *ex) { polled(ex)->is_polling = 0; }
static uint32_t read_vendor_err(struct ibv_cq_ex *ex) { return polled(ex)->current.vendor_err; }
static uint32_t read_byte_len(struct ibv_cq_ex *ex) { return polled(ex)->current.byte_len; }
static uint32_t read_qp_num(struct ibv_cq_ex *ex) { return polled(ex)->current.qp_num; }

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *c, struct ibv_cq_init_attr_ex *init)
{
	struct ibv_cq_ex *ex = (struct ibv_cq_ex *)ibv_create_cq(c, init->cqe, init->cq_context, init->channel, init->comp_vector);
	if (!ex) return NULL;
	ex->start_poll = start_poll, ex->next_poll = next_poll, ex->end_poll = end_poll, ex->read_vendor_err = read_vendor_err;
	if (init->wc_flags & IBV_WC_EX_WITH_BYTE_LEN) ex->read_byte_len = read_byte_len;
	if (init->wc_flags & IBV_WC_EX_WITH_QP_NUM) ex->read_qp_num = read_qp_num;
	return ex;
}

static struct ibv_send_wr *draft(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint64_t needs)
{
	struct qp *qp = (struct qp *)ex;
	if (!qp->is_building || qp->has_draft++) misuse("a request outside ibv_wr_start, or after one without data");
	if (!(qp->send_ops & needs)) misuse("an operation that the QP was not created for");
	qp->draft.wr = (struct ibv_send_wr){ .wr_id = ex->wr_id, .opcode = opcode, .send_flags = ex->wr_flags & ~IBV_SEND_INLINE };
	return &qp->draft.wr;
}

static void aim(struct ibv_send_wr *wr, uint32_t rkey, uint64_t addr) { wr->wr.rdma = (typeof(wr->wr.rdma)){ addr, rkey }; }
static void wr_send(struct ibv_qp_ex *ex) { draft(ex, IBV_WR_SEND, IBV_QP_EX_WITH_SEND); }
static void wr_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr) { aim(draft(ex, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE), rkey, addr); }
static void wr_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr) { aim(draft(ex, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ), rkey, addr); }

static void wr_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 immediate)
{
	struct ibv_send_wr *wr = draft(ex, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM);
	aim(wr, rkey, addr);
	wr->imm_data = immediate;
}

static void wr_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t add)
{
	struct ibv_send_wr *wr = draft(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
	wr->wr.atomic = (typeof(wr->wr.atomic)){ addr, add, 0, rkey };
}

static void wr_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	struct ibv_send_wr *wr = draft(ex, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP);
	wr->wr.atomic = (typeof(wr->wr.atomic)){ addr, compare, swap, rkey };
}

/* The data ends a request. An error is kept for ibv_wr_complete. */
static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct qp *qp = (struct qp *)ex;
	struct ibv_send_wr *bad;
	if (!qp->has_draft--) misuse("data without a request");
	qp->draft.wr.sg_list = (struct ibv_sge *)list;
	qp->draft.wr.num_sge = count;
	if (!qp->build_error) qp->build_error = post_send(&qp->ibv, &qp->draft.wr, &bad);
}
static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length) { wr_set_sge_list(ex, 1, &(struct ibv_sge){ addr, length, lkey }); }

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	((struct qp *)ex)->draft.wr.send_flags |= IBV_SEND_INLINE;
	wr_set_sge(ex, 0, (uint64_t)addr, length);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp *qp = (struct qp *)ex;
	if (qp->is_building++) misuse("ibv_wr_start without ibv_wr_complete");
	qp->build_error = 0;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct qp *qp = (struct qp *)ex;
	if (!qp->is_building-- || qp->has_draft) misuse("ibv_wr_complete out of turn");
	return qp->build_error;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *c, struct ibv_qp_init_attr_ex *init)
{
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || init->pd->context != c) return refuse(EINVAL);
	struct qp *qp = (struct qp *)ibv_create_qp(init->pd, (struct ibv_qp_init_attr *)init);
	if (!qp || !(init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) return (struct ibv_qp *)qp;
	struct ibv_qp_ex *ex = &qp->ex;
	qp->send_ops = init->send_ops_flags;
	ex->wr_start = wr_start, ex->wr_complete = wr_complete;
	ex->wr_send = wr_send, ex->wr_rdma_write = wr_write, ex->wr_rdma_write_imm = wr_write_imm, ex->wr_rdma_read = wr_read;
	ex->wr_atomic_fetch_add = wr_fetch_add, ex->wr_atomic_cmp_swp = wr_compare_swap;
	ex->wr_set_sge = wr_set_sge, ex->wr_set_sge_list = wr_set_sge_list, ex->wr_set_inline_data = wr_set_inline_data;
	return &qp->ibv;
}

static struct ibv_td *alloc_td(struct ibv_context *c, struct ibv_td_init_attr *init)
{
	struct ibv_td *td = init->comp_mask ? refuse(EINVAL) : malloc(sizeof *td);
	if (td) td->context = c;
	return td;
}
static int dealloc_td(struct ibv_td *td) { free(td); return 0; }

static struct ibv_pd *alloc_parent_domain(struct ibv_context *c, struct ibv_parent_domain_init_attr *init)
{
	return init->pd && init->td && init->td->context == c ? ibv_alloc_pd(c) : refuse(EINVAL);
}

static void offer_extended_verbs(struct verbs_context *whole)
{
	whole->sz = sizeof *whole;
	whole->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	whole->create_cq_ex = create_cq_ex, whole->create_qp_ex = create_qp_ex;
	whole->alloc_td = alloc_td, whole->dealloc_td = dealloc_td, whole->alloc_parent_domain = alloc_parent_domain;
}
