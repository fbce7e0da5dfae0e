// The boot order, as numbers on devices. libvirt's own automatic order would count the seed as the first CD.

import type { VmSpec } from '../../../../guests/vm/spec.ts';
import { compareSlots, parseSlot } from '../../../../schema/slots.ts';
import { append, child, children, element, removeChildren, type XmlElement } from '../../../shared/xml.ts';
import type { Definition } from './definition.ts';
import { isCdrom } from './sources.ts';

/** Holds the order that Steady chose, after a first entry that keeps the note from being empty. */
const AUTOMATIC = 'automatic_boot';

function bootable(domain: Definition): [string, XmlElement][] {
  return [...domain.slots('disks'), ...domain.slots('nics'), ...domain.slots('pci'), ...domain.slots('usb')];
}

function numbered(domain: Definition): string[] {
  const rank = ([, device]: [string, XmlElement]): number => Number(child(device, 'boot')?.attributes.order ?? 0);
  return bootable(domain)
    .filter((entry) => rank(entry) > 0)
    .sort((a, b) => rank(a) - rank(b))
    .map(([slot]) => slot);
}

export function readBootOrder(domain: Definition): string[] {
  const order = numbered(domain);
  const chosen = domain.notes.list(AUTOMATIC).filter((slot) => domain.slots('disks').has(slot));
  if (order.length > 0) return order.join() === chosen.join() ? [] : order;

  const kinds = children(child(domain.root, 'os'), 'boot').map((boot) => boot.attributes.dev ?? '');
  if (['', 'hd', 'hd,cdrom'].includes(kinds.join())) return [];
  const kindOf = (device: XmlElement): string | undefined =>
    device.name === 'disk' ? (isCdrom(device) ? 'cdrom' : 'hd') : device.name === 'interface' ? 'network' : undefined;
  return [...new Set(kinds)].flatMap((kind) => {
    const first = children(domain.devices).find((device) => kindOf(device) === kind);
    return bootable(domain).find(([, device]) => device === first)?.[0] ?? [];
  });
}

/** Whether the order is on devices, and so has to be written again when they come and go. */
export function ordersDevices(domain: Definition): boolean {
  return domain.notes.has(AUTOMATIC) || numbered(domain).length > 0;
}

export function writeBootOrder(domain: Definition, desired: VmSpec): void {
  const isAutomatic = desired.vm.boot_order.length === 0;
  const order = isAutomatic ? automaticOrder(domain, desired) : desired.vm.boot_order;
  domain.notes.set(AUTOMATIC, isAutomatic ? ['on', ...order] : []);
  removeChildren(child(domain.root, 'os'), 'boot');
  for (const device of children(domain.devices)) removeChildren(device, 'boot');
  const devices = new Map(bootable(domain));
  for (const [index, slot] of order.entries()) {
    const device = devices.get(slot);
    if (device) append(device, element('boot', { order: index + 1 }));
  }
}

/** One disk, then the CDs. A data disk added on another bus must not take over from the disk that boots. */
function automaticOrder(domain: Definition, { disks }: VmSpec): string[] {
  const slots = Object.keys(disks).filter((slot) => domain.slots('disks').has(slot));
  const ofKind = (...kinds: string[]): string[] => slots.filter((slot) => kinds.includes(disks[slot]?.kind ?? ''));
  const hardDisks = ofKind('volume', 'device');
  const present = domain.notes.list(AUTOMATIC).find((slot) => hardDisks.includes(slot));
  const filled = hardDisks.filter((slot) => disks[slot]?.image || disks[slot]?.['copy_of.vm']);
  const lowest = (among: string[]): string | undefined =>
    among.toSorted((a, b) => parseSlot(a).index - parseSlot(b).index || compareSlots(a, b))[0];
  const { bus } = parseSlot(present ?? lowest(filled) ?? lowest(hardDisks) ?? '');
  const first = lowest(hardDisks.filter((slot) => parseSlot(slot).bus === bus));
  return [...(first ? [first] : []), ...ofKind('cdrom').sort(compareSlots)];
}
