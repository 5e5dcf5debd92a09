/* The rates of links and of PCIe. */
#include "rig.h"

#define COUNT(list) (sizeof list / sizeof *list)

/* For one lane. ibv_query_port has no code for XDR, and gives NDR's. */
static const struct { const char *name; uint8_t code; double shown_gbit, data_gbit; } speeds[] = {
	{ "SDR", 1, 2.5, 2 }, { "DDR", 2, 5, 4 }, { "QDR", 4, 10, 8 }, { "FDR10", 8, 10, 10 }, { "FDR", 16, 14, 14.0625 * 64 / 66 },
	{ "EDR", 32, 25, 25 }, { "HDR", 64, 50, 50 }, { "NDR", 128, 100, 100 }, { "XDR", 128, 200, 200 },
};

static const uint8_t width_codes[] = { [1] = 1, [2] = 16, [4] = 2, [8] = 4, [12] = 8 };

/* The kernel names an Ethernet speed by an InfiniBand width and speed of the same product. */
static const struct { double gbit; const char *name; } ethernet_names[] = {
	{ 2.5, "SDR-1X" }, { 5, "DDR-1X" }, { 10, "QDR-1X" }, { 20, "DDR" }, { 25, "EDR-1X" }, { 40, "QDR" },
	{ 50, "HDR-1X" }, { 100, "EDR" }, { 200, "HDR" }, { 400, "NDR" }, { 800, "NDR-8X" },
};

static struct rate infiniband_rate(const char *value)
{
	struct rate rate;
	/* Padding too, as hosts are compared by their bytes. */
	memset(&rate, 0, sizeof rate);
	rate.lanes = 4;
	sscanf(value, "%7[^-]-%dX", rate.name, &rate.lanes);
	rate.width_code = (size_t)rate.lanes < COUNT(width_codes) ? width_codes[rate.lanes] : 0;
	for (size_t i = 0; i < COUNT(speeds) && rate.width_code; i++) {
		if (strcmp(speeds[i].name, rate.name))
			continue;
		rate.speed_code = speeds[i].code;
		rate.shown_gbit = speeds[i].shown_gbit * rate.lanes;
		rate.data_gbit = speeds[i].data_gbit * rate.lanes;
		return rate;
	}
	fail("'%s' is no InfiniBand rate; give one such as QDR or SDR-1X", value);
}

struct rate parse_rate(const char *value, uint8_t link_layer)
{
	if (link_layer == IBV_LINK_LAYER_INFINIBAND)
		return infiniband_rate(value);
	char *end;
	double gbit = strtod(value, &end);
	if (*end || !(gbit > 0))
		fail("'%s' is no Ethernet rate; give Gbit/s, such as 25", value);
	/* This is what the kernel reports for a speed that it does not know. */
	const char *name = "SDR-1X";
	for (size_t i = 0; i < COUNT(ethernet_names); i++)
		if (ethernet_names[i].gbit == gbit)
			name = ethernet_names[i].name;
	struct rate rate = infiniband_rate(name);
	rate.data_gbit = gbit;
	return rate;
}

struct pcie_link parse_pcie(const char *value)
{
	struct pcie_link link;
	if (sscanf(value, "%dx%d", &link.generation, &link.lanes) != 2 || link.generation < 1 || link.generation > 6 || link.lanes < 1)
		fail("'%s' is no PCIe link; give the generation and the lanes, such as 4x8", value);
	return link;
}

struct pcie_link slower_link(struct pcie_link a, struct pcie_link b)
{
	return (struct pcie_link){ a.generation < b.generation ? a.generation : b.generation, a.lanes < b.lanes ? a.lanes : b.lanes };
}

double pcie_gigatransfers(struct pcie_link link) { return (double[]){ 0, 2.5, 5, 8, 16, 32, 64 }[link.generation]; }

/* With the usual largest payload of 256 bytes in a packet. */
double pcie_payload_gbit(struct pcie_link link)
{
	double encoding = link.generation <= 2 ? 0.8 : link.generation <= 5 ? 128.0 / 130 : 236.0 / 256;
	double header_bytes = link.generation <= 5 ? 24 : 16;
	return pcie_gigatransfers(link) * link.lanes * encoding * 256 / (256 + header_bytes);
}
