/* Decides whether a packet gets from one port to another. */
#include "nic.h"

bool is_ipv4(const union ibv_gid *gid) { return !memcmp(gid->raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12); }
static bool is_link_local(const union ibv_gid *gid) { return gid->raw[0] == 0xfe && gid->raw[1] == 0x80; }

/* Whether the kernel takes this as the address of a QP or an address handle. */
bool is_valid_path(const struct port *port, const struct ibv_ah_attr *path)
{
	if (path->port_num != 1 || path->sl > 15)
		return false;
	if (!path->is_global)
		return port->link_layer == IBV_LINK_LAYER_INFINIBAND;
	unsigned index = path->grh.sgid_index;
	return index < MAX_GIDS && port->gids[index].is_used && !port->gids[index].is_foreign;
}

static uint16_t pkey_of(const struct qp *qp) { return qp->attr.pkey_index < MAX_PKEYS ? qp->port.pkeys[qp->attr.pkey_index] : 0; }

/* The top bit is full membership, which one of the two must have. */
static bool share_partition(uint16_t a, uint16_t b) { return a & 0x7fff && !((a ^ b) & 0x7fff) && (a | b) & 0x8000; }

static bool share_fabric(const struct port *a, const struct port *b)
{
	return a->fabric == b->fabric || (a->has_spine && b->has_spine && a->fabric < RAILS && b->fabric < RAILS);
}

static bool has_gid(const struct port *port, const union ibv_gid *value, uint8_t type)
{
	for (const struct gid *gid = port->gids; gid < port->gids + MAX_GIDS; gid++)
		if (gid->is_used && !gid->is_foreign && gid->type == type && !memcmp(&gid->value, value, sizeof *value))
			return true;
	return false;
}

static bool share_subnet(const union ibv_gid *a, const union ibv_gid *b, int prefix_length)
{
	uint64_t difference = (uint32_t)be64toh(a->global.interface_id ^ b->global.interface_id);
	return !(difference >> (32 - prefix_length));
}

/* RoCE v1 and link-local addresses stay in one broadcast domain. Another subnet takes a gateway at each end. */
static bool ethernet_delivers(const struct port *from, const struct gid *source, const union ibv_gid *target, const struct port *to)
{
	if (source->type == IBV_GID_TYPE_ROCE_V1)
		return from->segment == to->segment;
	if (is_ipv4(&source->value) != is_ipv4(target))
		return false;
	if (is_link_local(target) || share_subnet(&source->value, target, from->prefix_length))
		return from->segment == to->segment;
	return from->has_gateway && to->has_gateway;
}

bool reaches(const struct qp *sender, const struct ibv_ah_attr *path, const struct qp *receiver)
{
	const struct port *from = &sender->port, *to = &receiver->port;
	if (!from->is_active || !to->is_active || from->link_layer != to->link_layer || !share_fabric(from, to))
		return false;
	if (!share_partition(pkey_of(sender), pkey_of(receiver)))
		return false;
	if (from->link_layer == IBV_LINK_LAYER_INFINIBAND && path->dlid != to->lid)
		return false;
	if (!path->is_global)
		return true;
	const struct gid *source = &from->gids[path->grh.sgid_index];
	if (!has_gid(to, &path->grh.dgid, source->type))
		return false;
	return from->link_layer != IBV_LINK_LAYER_ETHERNET || ethernet_delivers(from, source, &path->grh.dgid, to);
}
