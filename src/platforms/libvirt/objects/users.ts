// Which domains use a volume or a network. Read afresh, since a deletion depends on the answer.

import { child, children, parseXml, type XmlElement } from '../../shared/xml.ts';
import { XmlView } from '../host.ts';
import type { Client } from '../wire/client.ts';
import { ifFound } from '../wire/errors.ts';
import type { DomainRef } from '../wire/procedures.ts';

export interface Use {
  readonly domain: DomainRef;
  /** Whether the device is the running guest's, rather than the stored definition's. */
  readonly live: boolean;
  readonly device: XmlElement;
}

export function isRunning(domain: DomainRef): boolean {
  return domain.id >= 0;
}

/** Every device of this kind, in every domain's stored and running definitions. */
export async function allDevices(client: Client, kind: 'disk' | 'interface'): Promise<Use[]> {
  const read = async (domain: DomainRef, live: boolean): Promise<Use[]> => {
    const xml = await ifFound(client.call('domainGetXml', { domain, flags: live ? XmlView.live : XmlView.stored }));
    return xml ? children(child(parseXml(xml), 'devices'), kind).map((device) => ({ domain, live, device })) : [];
  };
  const domains = await client.call('connectListAllDomains', {});
  const views = domains.flatMap((domain) => [read(domain, false), ...(isRunning(domain) ? [read(domain, true)] : [])]);
  return (await Promise.all(views)).flat();
}

export function namesOf(uses: readonly Use[]): string[] {
  return [...new Set(uses.map(({ domain }) => domain.name))].sort();
}
