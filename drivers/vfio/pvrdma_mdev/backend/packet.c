// SPDX-License-Identifier: GPL-2.0
/*
 * Reading the 40 bytes of network header that come before a received datagram.
 */
#include <linux/in.h>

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
