import type { GuestAddresses } from '../../../guests/observation.ts';
import type { Row } from '../../shared/rows.ts';
import { rowOf, textOf } from '../../shared/rows.ts';

function rowsIn(value: unknown): Row[] {
  return Array.isArray(value) ? value.map(rowOf) : [];
}

/** From a list of interfaces, as both the agent and a container's node give it. */
export function addressesIn(interfaces: unknown): GuestAddresses | undefined {
  if (!Array.isArray(interfaces)) return undefined;
  const byMac = new Map<string, string[]>();
  // Bridges, bonds and VLANs in the guest share the MAC of their NIC.
  for (const nic of rowsIn(interfaces)) {
    const mac = textOf(nic['hardware-address'] ?? nic.hwaddr).toLowerCase();
    // For a container, Proxmox VE 8 gives one address of each family.
    const listed = nic['ip-addresses']
      ? rowsIn(nic['ip-addresses']).map((each) => each['ip-address'])
      : [nic.inet, nic.inet6];
    byMac.set(mac, [...(byMac.get(mac) ?? []), ...listed.flatMap((each) => textOf(each).split('/')[0] || [])]);
  }
  return byMac;
}
