/* The IP network. Each interface of a host is a veth to one of two bridges, in the namespace that the rig starts in.
 * It carries only TCP and the like: path.c decides where RDMA gets to. */
#include "rig.h"
#include <sched.h>

static FILE *start_ip(void)
{
	FILE *ip = popen("PATH=$PATH:/usr/sbin:/sbin exec ip -batch -", "w");
	if (!ip)
		fail("start ip: %m");
	return ip;
}

static void finish_ip(FILE *ip)
{
	if (pclose(ip))
		fail("cannot set up the network; it takes iproute2, and a kernel with veth and bridges");
}

/* A kernel without IPv6 lacks some of these. */
static void set_sysctl(const char *name, int value)
{
	if (!access(text("/proc/sys/net/%s", name), F_OK))
		write_line("/proc/sys/net", name, "%d", value);
}

/* A new namespace may inherit rp_filter, which would drop replies that come back over another rail. */
static void accept_any_route(void)
{
	set_sysctl("ipv4/conf/all/rp_filter", 0);
	set_sysctl("ipv4/conf/default/rp_filter", 0);
}

/* The mount keeps this process's network namespace alive, and gives it a name. */
static void keep_namespace(const char *folder)
{
	write_bytes(folder, "net", "", 0);
	bind_mount("/proc/self/ns/net", text("%s/net", folder));
}

void make_switch(void)
{
	keep_namespace(RIG_FOLDER);
	accept_any_route();
	set_sysctl("ipv4/ip_forward", 1);
	set_sysctl("ipv6/conf/default/disable_ipv6", 1);
	FILE *ip = start_ip();
	/* A bridge without an address of its own would change it as ports are added. */
	fputs("link set lo up\n"
	      "link add management address 02:00:c9:00:00:01 up type bridge\n"
	      "link add rails address 02:00:c9:00:00:02 up type bridge\n", ip);
	fprintf(ip, "address add %s/24 dev management\n", dotted(HEAD_ADDRESS));
	finish_ip(ip);
}

/* Returns how many there are. */
static int list_interfaces(const struct host *host, const struct interface **list)
{
	int count = 0;
	if (host->management.ifindex)
		list[count++] = &host->management;
	EACH_NIC(nic, host)
		if (nic->interface.ifindex && !nic->is_missing)
			list[count++] = &nic->interface;
	for (int i = 0; i < MAX_MEMBERS && host->members[i].ifindex; i++)
		list[count++] = &host->members[i];
	return count;
}

static void add_cable(FILE *ip, const struct host *host, const struct interface *interface, const char *folder)
{
	const uint8_t *mac = interface->mac;
	/* The kernel delays a veth's carrier by up to a second if both ends have the same index. */
	int index = 100 * host->number + interface->ifindex;
	fprintf(ip, "link add port%d index %d mtu %d type veth peer name %s index %d mtu %d", index, index, interface->mtu,
		interface->name, interface->ifindex, interface->mtu);
	fprintf(ip, " address %02x:%02x:%02x:%02x:%02x:%02x netns %s/net\n", mac[0], mac[1], mac[2], mac[3], mac[4], mac[5], folder);
	if (interface->address)
		fprintf(ip, "link set port%d master %s\n", index, interface->is_on_rails ? "rails" : "management");
	if (interface->is_up)
		fprintf(ip, "link set port%d up\n", index);
	if (interface->gateway)
		fprintf(ip, "address add %s/31 dev rails\n", dotted(interface->gateway));
}

static void configure(FILE *ip, const struct interface *interface)
{
	/* The members of a bond have no address, not even a link-local one. */
	if (interface->address)
		fprintf(ip, "address add %s/%d dev %s\n", dotted(interface->address), interface->prefix_length, interface->name);
	else
		set_sysctl(text("ipv6/conf/%s/disable_ipv6", interface->name), 1);
	fprintf(ip, "link set %s up\n", interface->name);
	if (interface->gateway)
		fprintf(ip, "route add %s/16 via %s\n", dotted(interface->address & 0xffff0000), dotted(interface->gateway));
}

void connect_host(const struct host *host, const char *folder)
{
	const struct interface *interfaces[1 + MAX_PORTS + MAX_MEMBERS];
	int count = list_interfaces(host, interfaces);
	check(unshare(CLONE_NEWNET), "make a network namespace");
	keep_namespace(folder);
	accept_any_route();
	set_sysctl("ipv4/conf/all/ignore_routes_with_linkdown", 1);
	set_sysctl("ipv6/conf/default/accept_dad", 0);

	join_network(RIG_FOLDER);
	FILE *ip = start_ip();
	for (int i = 0; i < count; i++)
		add_cable(ip, host, interfaces[i], folder);
	finish_ip(ip);

	join_network(folder);
	ip = start_ip();
	fputs("link set lo up\n", ip);
	for (int i = 0; i < count; i++)
		configure(ip, interfaces[i]);
	finish_ip(ip);
	join_network(RIG_FOLDER);
}

void join_network(const char *folder)
{
	int fd = open(text("%s/net", folder), O_RDONLY | O_CLOEXEC);
	check(setns(fd, CLONE_NEWNET), "join a network namespace");
	close(fd);
}

/* Lines for /etc/hosts. */
void write_host_names(const struct host *host, FILE *file)
{
	fprintf(file, "%s node%d\n", dotted(MANAGEMENT_ADDRESS(host->number)), host->number);
	EACH_NIC(nic, host)
		if (nic->interface.is_on_rails)
			fprintf(file, "%s node%d-rail%d\n", dotted(nic->interface.address), host->number, nic->slot.rail);
}
