// Proxmox boots only from the devices that `boot` lists, so the automatic order has to be written out too.

import type { BySlot } from '../../../../guests/spec.ts';
import { DISK_BUSES, type DiskBus } from '../../../../guests/vm/disk-fields.ts';
import type { Disk } from '../../../../guests/vm/spec.ts';
import { equal } from '../../../../schema/field.ts';
import { compareSlots, parseSlot } from '../../../../schema/slots.ts';
import { listOf } from '../../../shared/rows.ts';
import { keyOfSlot, slotOfKey } from '../../guest/slots.ts';
import type { Properties } from '../../properties.ts';
import { DISK_KEY, kindOf } from '../../volumes/names.ts';

type Kinds = BySlot<{ readonly kind?: Disk['kind'] }>;

export function drivesIn(config: Properties): Kinds {
  return Object.fromEntries(config.keys(DISK_KEY).map((key) => [key, { kind: kindOf(config.inner(key, 'file')) }]));
}

/** The lowest number comes first, so that adding `scsi1` to a VM that boots from `virtio0` changes nothing. */
export function automaticOrder(drives: Kinds): string[] {
  const rank = (slot: string): number => {
    const { bus, index } = parseSlot(slot);
    return index * DISK_BUSES.length + DISK_BUSES.indexOf(bus as DiskBus);
  };
  const slots = Object.keys(drives).sort((a, b) => rank(a) - rank(b));
  const first = (...kinds: string[]): string[] =>
    slots.filter((slot) => kinds.includes(drives[slot]?.kind ?? '')).slice(0, 1);
  return [...first('volume', 'device'), ...first('cdrom')];
}

export function bootOrderOf(config: Properties): string[] {
  const boot = config.inner('boot', 'legacy');
  const keys = boot.has('order') ? listOf(boot.get('order')) : legacyOrder(config, boot.text('legacy', 'cdn'));
  return keys.filter((key) => config.has(key)).map(slotOfKey);
}

function legacyOrder(config: Properties, letters: string): string[] {
  if (!config.has('bootdisk')) return [];
  const drives = drivesIn(config);
  const byLetter: Readonly<Record<string, string[]>> = {
    c: [config.text('bootdisk')],
    d: Object.keys(drives).filter((key) => drives[key]?.kind === 'cdrom'),
    n: config.keys(/^net\d+$/),
  };
  return [...letters].flatMap((letter) => byLetter[letter]?.sort(compareSlots) ?? []);
}

/**
 * Proxmox keeps every change of `boot` pending. Where the automatic order has only gained drives that were plugged
 * in, the guest lacks nothing.
 */
export function onlyFollowsDrives(stored: Properties, running: Properties): boolean {
  const [before, after] = [bootOrderOf(running), bootOrderOf(stored)];
  const kept = after.filter((slot) => before.includes(slot));
  return equal(after, automaticOrder(drivesIn(stored))) && equal(before, kept);
}

export function setBootOrder(config: Properties, slots: readonly string[]): void {
  if (equal(bootOrderOf(config), slots)) return;
  const value = slots.length > 0 ? `order=${slots.map(keyOfSlot).join(';')}` : undefined;
  const before = config.inEffect?.get('boot');
  const isAsBefore =
    before !== undefined && equal(listOf(config.inEffect?.inner('boot', 'legacy').get('order')), slots.map(keyOfSlot));
  config.put('boot', isAsBefore ? before : value);
}
