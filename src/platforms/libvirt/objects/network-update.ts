// Changes one record of a network, with no restart.

import { children, serializeXml, type XmlElement } from '../../shared/xml.ts';
import type { Client } from '../wire/client.ts';
import type { NetworkRef } from '../wire/procedures.ts';
import { subnetElement } from './network-xml.ts';

export const STORED_XML = 1;
const COMMAND = { delete: 2, append: 3 } as const;
const SECTION = { leases: 4, dnsHosts: 10 } as const;
const FEATURE_UPDATE_ORDER = 16;

export interface Update {
  readonly command: keyof typeof COMMAND;
  readonly section: keyof typeof SECTION;
  readonly record: XmlElement;
  readonly isLive: boolean;
  readonly isStored: boolean;
}

export async function updateNetwork(
  client: Client,
  network: NetworkRef,
  root: XmlElement,
  update: Update,
): Promise<void> {
  const [command, section] = [COMMAND[update.command], SECTION[update.section]];
  // Older daemons take these two swapped.
  const inOrder = await client.call('connectSupportsFeature', { feature: FEATURE_UPDATE_ORDER });
  const subnet = update.section === 'leases' && subnetElement(root, 'ipv4');
  await client.call('networkUpdate', {
    network,
    ...(inOrder ? { command, section } : { command: section, section: command }),
    parentIndex: subnet ? children(root, 'ip').indexOf(subnet) : -1,
    xml: serializeXml(update.record),
    flags: Number(update.isLive) + 2 * Number(update.isStored),
  });
}
