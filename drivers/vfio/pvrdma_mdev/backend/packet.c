// SPDX-License-Identifier: GPL-2.0
/*
 * Reading and writing the 40 bytes of network header that come before a received datagram.
 */
#include <linux/in.h>
#include <net/ip.h>
#include <rdma/ib_pack.h>

#include "backend/private.h"

/*
 * Fills @packet from @header. @network is the header type from the completion, and is valid
 * only if @typed is set. Returns false if the datagram is not RoCE v2.
 */
bool pvrdma_packet_parse(struct pvrdma_packet *packet, const union rdma_network_hdr *header,
			 bool typed, enum rdma_network_type network)
{
	memset(packet, 0, sizeof(*packet));
	if (typed)
		packet->network = network;
	else if (ib_get_rdma_header_version(header) == 4)
		packet->network = RDMA_NETWORK_IPV4;
	else if (header->ibgrh.next_hdr == IPPROTO_UDP)
		packet->network = RDMA_NETWORK_IPV6;

	/* The bytes before an IPv4 header are whatever the host's buffer held. */
	if (packet->network == RDMA_NETWORK_IPV4)
		packet->header.roce4grh = header->roce4grh;
	else if (packet->network == RDMA_NETWORK_IPV6)
		packet->header = *header;
	else
		return false;
	return !ib_get_gids_from_rdma_hdr(header, packet->network, &packet->sgid, &packet->dgid);
}

/* Writes the header that the datagram @send would have on the wire, and returns its type. */
enum rdma_network_type pvrdma_packet_build(union rdma_network_hdr *header,
					   const struct pvrdma_work *send)
{
	u32 length = IB_UDP_BYTES + IB_BTH_BYTES + IB_DETH_BYTES + ALIGN(send->length, 4) +
		     (send->opcode == IB_WR_SEND_WITH_IMM ? sizeof(send->imm) : 0) + IB_ICRC_BYTES;
	const struct pvrdma_dest *dest = &send->ud.dest;
	struct iphdr *ip = &header->roce4grh;

	if (!ipv6_addr_v4mapped((const struct in6_addr *)&dest->dgid)) {
		header->ibgrh = (struct ib_grh){
			.version_tclass_flow = cpu_to_be32(6 << 28 | dest->traffic_class << 20 |
							   dest->flow_label),
			.paylen = cpu_to_be16(length),
			.next_hdr = IPPROTO_UDP,
			.hop_limit = PVRDMA_HOP_LIMIT,
			.sgid = dest->sgid,
			.dgid = dest->dgid,
		};
		return RDMA_NETWORK_IPV6;
	}
	memset(header, 0, sizeof(*header));
	ip->version = IPVERSION;
	ip->ihl = sizeof(*ip) / 4;
	ip->tos = dest->traffic_class;
	ip->tot_len = cpu_to_be16(sizeof(*ip) + length);
	ip->frag_off = cpu_to_be16(IP_DF);
	ip->ttl = PVRDMA_HOP_LIMIT;
	ip->protocol = IPPROTO_UDP;
	ip->saddr = ((const struct in6_addr *)&dest->sgid)->s6_addr32[3];
	ip->daddr = ((const struct in6_addr *)&dest->dgid)->s6_addr32[3];
	ip_send_check(ip);
	return RDMA_NETWORK_IPV4;
}
