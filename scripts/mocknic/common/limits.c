/* Decides whether a model creates a QP, and with what capacities. */
#include "model.h"

static uint64_t round_up(uint64_t n, uint64_t step) { return (n + step - 1) / step * step; }
static uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static uint64_t power_of_two(uint64_t n) { return n < 2 ? n : 1ull << (64 - __builtin_clzll(n - 1)); }

/* The bytes of an mlx5 WQE before its data. A classic connected QP leaves room to bind a memory window. */
static uint32_t wqe_header_bytes(enum ibv_qp_type type, uint64_t send_ops)
{
	enum { CONTROL = 16, REMOTE_ADDRESS = 16, ATOMIC = 16, DATAGRAM = 48, WINDOW = 176 };
	if (type == IBV_QPT_UD)
		return CONTROL + DATAGRAM;
	if (!send_ops || send_ops & (IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV))
		return CONTROL + WINDOW;
	if (send_ops & (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD))
		return CONTROL + REMOTE_ADDRESS + ATOMIC;
	if (send_ops & (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ))
		return CONTROL + REMOTE_ADDRESS;
	return CONTROL;
}

/* Follows mlx5_calc_sq_size in providers/mlx5/verbs.c. The model's max_inline is the size of the largest WQE. */
static bool fit_blocks(const struct model *model, struct ibv_qp_cap *cap, uint32_t header)
{
	enum { BLOCK = 64, SEGMENT = 16, INLINE_HEADER = 4 };
	uint64_t inlined = cap->max_inline_data ? round_up(INLINE_HEADER + (uint64_t)cap->max_inline_data, SEGMENT) : 0;
	uint64_t wqe = round_up(header + larger(inlined, SEGMENT * (uint64_t)cap->max_send_sge), BLOCK);
	if (wqe > model->max_inline)
		return false;
	uint64_t queue = power_of_two(cap->max_send_wr * wqe);
	if (queue / BLOCK > model->max_qp_wr)
		return false;
	if (cap->max_send_wr)
		cap->max_inline_data = wqe > header ? wqe - header - INLINE_HEADER : 0;
	cap->max_send_wr = queue / wqe;
	cap->max_recv_wr = power_of_two(cap->max_recv_wr);
	return true;
}

/* Follows verify_qp_create_cap and hns_roce_set_qp_params in providers/hns/hns_roce_u_verbs.c. */
static bool round_caps(const struct model *model, struct ibv_qp_cap *cap)
{
	enum { LEAST_DEPTH = 64 };
	uint64_t inlined = power_of_two(cap->max_inline_data);
	if (!cap->max_send_wr || (cap->max_recv_wr && !cap->max_recv_sge))
		return false;
	cap->max_inline_data = inlined < model->max_inline ? inlined : model->max_inline;
	cap->max_send_wr = power_of_two(larger(cap->max_send_wr, LEAST_DEPTH));
	if (cap->max_recv_wr)
		cap->max_recv_wr = power_of_two(larger(cap->max_recv_wr, LEAST_DEPTH));
	return true;
}

static bool fit(const struct model *model, struct ibv_qp_cap *cap, enum ibv_qp_type type, uint64_t send_ops)
{
	if (cap->max_send_wr > model->max_qp_wr || cap->max_recv_wr > model->max_qp_wr)
		return false;
	if (cap->max_send_sge > model->max_send_sge || cap->max_recv_sge > model->max_recv_sge)
		return false;
	if (model->quirks & NEEDS_RECEIVES && !cap->max_recv_wr)
		return false;
	if (model->quirks & DEPTH_IN_BLOCKS)
		return fit_blocks(model, cap, wqe_header_bytes(type, send_ops));
	if (model->quirks & ROUNDS_CAPS)
		return round_caps(model, cap);
	return model->quirks & IGNORES_INLINE || cap->max_inline_data <= model->max_inline;
}

static bool refuse_qp(const struct model *model, int code)
{
	if (!(model->quirks & LEAVES_ERRNO))
		errno = code;
	return false;
}

bool grant_qp(const struct model *model, struct ibv_qp_init_attr *init, uint64_t send_ops)
{
	struct ibv_qp_cap cap = init->cap;
	if (init->qp_type > IBV_QPT_UD || !(model->qp_types & 1 << init->qp_type))
		return refuse_qp(model, model->qp_type_errno);
	if (init->srq)
		cap.max_recv_wr = cap.max_recv_sge = 0;
	if (!fit(model, &cap, init->qp_type, send_ops))
		return refuse_qp(model, EINVAL);
	init->cap = cap;
	return true;
}
