// Who else depends on a volume. libvirt itself lets anybody attach, overwrite or delete one that is in use.

import { listInWords } from '../../../schema/problem.ts';
import { child, children, parseXml, text } from '../../shared/xml.ts';
import { type Host, XmlView } from '../host.ts';
import { backingChain, isCdrom } from '../vm/domain/sources.ts';
import { pathOf } from '../vm/observe.ts';
import { ifFound } from '../wire/errors.ts';
import type { DomainRef } from '../wire/procedures.ts';
import { findOverlays, hasInactivePools } from './pools.ts';

interface Holding {
  readonly name: string;
  readonly paths: readonly string[];
  /** The files under those, as far as its definitions list them. */
  readonly bases: readonly string[];
}

/** Destroying a fleet asks about every VM's disks. Without this, each question would read every definition. */
const FRESH_FOR_MS = 5000;
const holdings = new WeakMap<Host, Map<string, { readonly at: number; readonly holding: Promise<Holding> }>>();

async function readHolding(host: Host, domain: DomainRef): Promise<Holding> {
  const views = domain.id < 0 ? [XmlView.stored] : [XmlView.stored, XmlView.live];
  const documents = await Promise.all(
    views.map((flags) => ifFound(host.client.call('domainGetXml', { domain, flags }))),
  );
  const roots = documents.flatMap((xml) => (xml ? parseXml(xml) : []));
  const disks = roots.flatMap((root) => children(child(root, 'devices'), 'disk')).filter((disk) => !isCdrom(disk));
  const paths = await Promise.all(disks.map((disk) => pathOf(host, disk)));
  return { name: text(child(roots[0], 'name')) ?? domain.name, paths, bases: disks.flatMap(backingChain) };
}

/** Call after changing a domain's disks. */
export function forgetHolding(host: Host, uuid: string): void {
  holdings.get(host)?.delete(uuid);
}

/** The names of the VMs, other than `except`, that have one of these volumes as a disk. */
export async function holdersOf(host: Host, paths: readonly string[], except: string | undefined): Promise<string[]> {
  if (paths.length === 0) return [];
  return namesWhere(host, except, (holding) =>
    [...holding.paths, ...holding.bases].some((path) => paths.includes(path)),
  );
}

async function namesWhere(
  host: Host,
  except: string | undefined,
  holds: (holding: Holding) => boolean,
): Promise<string[]> {
  const known = holdings.get(host) ?? new Map<string, { at: number; holding: Promise<Holding> }>();
  holdings.set(host, known);
  const others = (await host.client.call('connectListAllDomains', {})).filter(({ uuid }) => uuid !== except);
  const found = others.map(async (domain) => {
    const last = known.get(domain.uuid);
    const remembered =
      last && Date.now() - last.at < FRESH_FOR_MS ? await last.holding.catch(() => undefined) : undefined;
    // Only a "no" is taken from memory, so nothing is ever refused for a disk that has been let go.
    if (remembered && !holds(remembered)) return remembered;
    const holding = readHolding(host, domain);
    known.set(domain.uuid, { at: Date.now(), holding });
    return holding;
  });
  return (await Promise.all(found))
    .filter(holds)
    .map(({ name }) => name)
    .sort();
}

/** Throws if overlays, such as linked clones' disks, are built on one of these volumes. */
export async function refuseIfBase(host: Host, paths: readonly string[], action: string): Promise<void> {
  if (paths.length === 0) return;
  const refuse = (base: string | undefined, clones: readonly string[]): never => {
    throw new Error(
      `${base} is the base of linked clones (${listInWords(clones.slice(0, 5))}), and ${action} it would ruin them. ` +
        'Destroy those clones first.',
    );
  };
  const [overlays, isPartial] = await Promise.all([findOverlays(host.client, ...paths), hasInactivePools(host.client)]);
  if (overlays.length > 0)
    refuse(
      overlays[0]?.backingPath,
      overlays.map((overlay) => overlay.path),
    );
  // libvirt lists nothing in a stopped pool, so its overlays are known only from the VMs that have them.
  for (const path of isPartial ? paths : []) {
    const clones = await namesWhere(host, undefined, ({ bases }) => bases.includes(path));
    if (clones.length > 0) refuse(path, clones);
  }
}

export async function refuseIfInUse(host: Host, paths: readonly string[], uuid: string, action: string): Promise<void> {
  await refuseIfBase(host, paths, action);
  const holders = await holdersOf(host, paths, uuid);
  if (holders.length === 0) return;
  throw new Error(
    `A disk of this VM is also attached to ${listInWords(holders)}. Detach it there before ${action} it.`,
  );
}
