// Whether a volume in a slot is the one that was there, after a move outside Steady. Pure.

import type { Sighting } from '../../../guests/rules.ts';
import type { VmConfig } from '../cluster/vms.ts';
import { isBorrowedAt } from '../cluster/vms.ts';
import { isStamped } from '../volumes/marks.ts';
import { formatOf, kindOf, ownerOf, SLOT_KEY, storageOf, UNUSED_KEY, volumeAt } from '../volumes/names.ts';

export type VolumeFacts = {
  readonly unusedVolumes?: readonly string[];
  /** The slots of the volumes that bear Steady's stamp, and of those that are not the guest's. */
  readonly stamped?: readonly string[];
  readonly borrowed?: readonly string[];
};

export function volumeFactsOf(vm: VmConfig): VolumeFacts {
  const { stored, running } = vm;
  const slots = stored.keys(SLOT_KEY).filter((slot) => kindOf(stored.inner(slot, 'file')) === 'volume');
  const borrowed = slots.filter((slot) => isBorrowedAt(vm, stored, slot));
  const unused = running.keys(UNUSED_KEY).map((key) => volumeAt(running, key));
  return {
    ...(unused.length > 0 ? { unusedVolumes: unused } : {}),
    stamped: slots.filter((slot) => isStamped(stored.inner(slot, 'file'))),
    ...(borrowed.length > 0 ? { borrowed } : {}),
  };
}

/**
 * Moves, migrations and conversion to a template rename a volume, and keep its drive's stamp. A disk that was only
 * swapped for another stays behind as unused, beside its replacement; after a move, what stays is on another storage.
 */
export function succeedsVolume(last: Sighting<VolumeFacts>, now: Sighting<VolumeFacts>, slot: string): boolean {
  const wasStamped = last.facts.stamped?.includes(slot) ?? last.mark.stamp === 'yes';
  const isSwapped =
    now.facts.unusedVolumes?.includes(last.id) &&
    storageOf(last.id) === storageOf(now.id) &&
    formatOf(last.id) === formatOf(now.id);
  const owners = [ownerOf(last.id), ownerOf(now.id)];
  return (
    (owners[0] === owners[1] || owners.includes('')) &&
    !isSwapped &&
    !now.facts.borrowed?.includes(slot) &&
    wasStamped === (now.facts.stamped?.includes(slot) ?? false)
  );
}
