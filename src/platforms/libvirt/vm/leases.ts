// A NIC's `lease`, as a record in its network. The record has no host name, so a steady_network leaves it alone.

import { isDeepStrictEqual } from 'node:util';
import type { Nic, VmSpec } from '../../../guests/vm/spec.ts';
import { inCidr } from '../../../schema/addresses.ts';
import { messageOf, type Problem, Refusal } from '../../../schema/problem.ts';
import { child, children, element, parseXml, type XmlElement } from '../../shared/xml.ts';
import type { Daemon } from '../daemon.ts';
import { STORED_XML, type Update, updateNetwork } from '../objects/network-update.ts';
import { readNetwork, subnetElement } from '../objects/network-xml.ts';
import { ifFound } from '../wire/errors.ts';
import type { NetworkRef } from '../wire/procedures.ts';
import type { Definition } from './domain/definition.ts';
import { macOf } from './domain/slots.ts';
import { leaseNote, networkOf } from './fields/nics.ts';

export interface Lease {
  readonly slot: string;
  readonly network: string;
  readonly mac: string;
  readonly ip: string;
}

export function leasesNotedIn(domain: Definition): Lease[] {
  return [...domain.slots('nics')].flatMap(([slot, nic]) => {
    const ip = domain.notes.get(leaseNote(slot));
    return ip ? { slot, network: networkOf(nic), mac: macOf(nic), ip } : [];
  });
}

export function leasesWantedBy({ nics }: VmSpec): Lease[] {
  return Object.entries(nics).flatMap(([slot, { network, mac, lease: ip }]) => (ip ? { slot, network, mac, ip } : []));
}

async function lookUp({ client }: Daemon, name: string): Promise<{ ref: NetworkRef; root: XmlElement } | undefined> {
  const ref = await ifFound(client.call('networkLookupByName', { name }));
  return ref && { ref, root: parseXml(await client.call('networkGetXml', { network: ref, flags: STORED_XML })) };
}

function recordsIn(root: XmlElement): XmlElement['attributes'][] {
  return children(child(subnetElement(root, 'ipv4'), 'dhcp'), 'host').map(({ attributes }) => attributes);
}

function holds(root: XmlElement, { mac, ip }: Lease): boolean {
  return recordsIn(root).some((record) => !record.name && record.ip === ip && record.mac?.toLowerCase() === mac);
}

/** The slots whose lease is noted, and gone from its network. */
export async function lostLeases(daemon: Daemon, domain: Definition): Promise<string[]> {
  const checks = leasesNotedIn(domain).map(async (lease) => {
    const network = await lookUp(daemon, lease.network);
    return network && holds(network.root, lease) ? [] : lease.slot;
  });
  return (await Promise.all(checks)).flat();
}

async function change(daemon: Daemon, command: Update['command'], lease: Lease): Promise<void> {
  const network = await lookUp(daemon, lease.network);
  if (!network || holds(network.root, lease) === (command === 'append')) return;
  const isLive = await daemon.client.call('networkIsActive', { network: network.ref });
  const record = element('host', { mac: lease.mac, ip: lease.ip });
  await updateNetwork(daemon.client, network.ref, network.root, {
    command,
    section: 'leases',
    record,
    isLive,
    isStored: true,
  });
}

export async function changeLeases(daemon: Daemon, from: readonly Lease[], to: readonly Lease[]): Promise<void> {
  for (const lease of from)
    if (!to.some((each) => isDeepStrictEqual(each, lease))) await change(daemon, 'delete', lease);
  for (const lease of to) {
    await change(daemon, 'append', lease).catch((error) => {
      const message = `${lease.ip} could not be reserved. ${messageOf(error)}`;
      throw new Refusal({ path: ['nics', lease.slot, 'lease'], message });
    });
  }
}

export async function checkLease(daemon: Daemon, slot: string, { network: name, mac, lease }: Nic): Promise<Problem[]> {
  const path = ['nics', slot, 'lease'];
  const root = (await lookUp(daemon, name))?.root;
  const subnet = root && readNetwork(root).ipv4;
  if (!root || !subnet?.dhcp)
    return [{ path, message: `libvirt serves no DHCP on "${name}". Remove this, or set ipv4.address instead.` }];
  if (!inCidr(lease, subnet.address) || subnet.address.startsWith(`${lease}/`))
    return [{ path, message: `The network has ${subnet.address}. Write another address in that subnet.` }];
  const other = recordsIn(root).find((record) => record.ip === lease && record.mac?.toLowerCase() !== mac);
  // One without a name may be that of a VM which this run destroys.
  const message = `${lease} is reserved for ${other?.name ?? other?.mac}. Choose another, unless this run frees it.`;
  return other ? [{ path, message, warning: !other.name }] : [];
}
