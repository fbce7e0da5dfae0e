// The notes and the seed. They are written together, so that what Steady reads back is what the guest is given.

import type { Difference } from '../../../../guests/change.ts';
import type { VmSpec } from '../../../../guests/vm/spec.ts';
import type { Meaning } from '../../../../schema/field.ts';
import type { VmChangeSet } from '../../../vm-driver.ts';
import { isRawDevice } from '../devices.ts';
import { formerCores } from '../fields/compute.ts';
import { lunNote } from '../fields/disks.ts';
import { ADDRESS_KEYS, hasStaticAddress } from '../fields/nics.ts';
import type { Machine } from '../machine.ts';
import { FORMER_CORES, formatNotes, NOTES_KEY, type Notes, SEED_IS_OURS, SEED_REPORTS, SEED_SLOT } from '../notes.ts';
import { seedSlotOf } from '../observe.ts';
import type { Reconfiguration } from '../reconfiguration.ts';
import { emptySeedKeys, isSeedSetting, openSeedSettings, seedKeys } from './seed.ts';

function setsAddress(change: Difference): boolean {
  return change.action === 'set' && ADDRESS_KEYS.some((key) => key === change.key);
}

export function changesAddresses(changes: readonly Difference[], desired: VmSpec): boolean {
  return changes.some(
    (each) => setsAddress(each) || (each.action === 'add' && hasStaticAddress(desired.nics[each.slot])),
  );
}

export function changesSeed(changes: readonly Difference[]): boolean {
  return changes.some((each) => setsAddress(each) || (each.action === 'set' && isSeedSetting(each.key)));
}

function seedSlotIn({ disks }: VmSpec): string {
  return Object.keys(disks).find((slot) => disks[slot]?.kind === 'seed') ?? '';
}

function notesFor(machine: Machine, before: Machine, desired: VmSpec): Record<string, Meaning | undefined> {
  const { vm } = desired;
  const addresses = Object.entries(desired.nics).flatMap(([slot, nic]) =>
    ADDRESS_KEYS.map((key) => [`nics.${slot}.${key}`, nic[key]]),
  );
  const luns = [...machine.slots.disks].filter(([, disk]) => isRawDevice(disk));
  return {
    agent: vm.agent,
    tags: machine.onVcenter ? undefined : vm.tags,
    'vsphere.customize.os': vm['vsphere.customize.os'],
    ...openSeedSettings(vm),
    ...Object.fromEntries(addresses),
    ...Object.fromEntries(luns.map(([slot, disk]) => [lunNote(disk), desired.disks[slot]?.device])),
    [FORMER_CORES]: String(formerCores(before, desired) || ''),
    [SEED_SLOT]: seedSlotIn(desired),
    [SEED_IS_OURS]: machine.notes?.[SEED_IS_OURS],
    [SEED_REPORTS]: machine.notes?.[SEED_REPORTS],
  };
}

/** `edit.machine` must have its NICs already, since the seed names their MACs. `before` is as it was. */
export async function writeNotes(
  edit: Reconfiguration,
  before: Machine,
  { changes, desired, policy }: VmChangeSet,
): Promise<void> {
  const { machine } = edit;
  const sets = (...keys: string[]): boolean => changes.some((each) => each.action === 'set' && keys.includes(each.key));
  const notes = notesFor(machine, before, desired);
  const wasOurs = machine.notes?.[SEED_IS_OURS] === true;
  const isWanted = seedSlotIn(desired) !== '' && !desired.vm['vsphere.customize.os'];
  const comesOrGoes = (seedSlotIn(desired) === '') !== (seedSlotOf(machine) === '');
  const followsVm =
    wasOurs && (sets('name', 'mac', 'os') || changes.some(({ part, action }) => part === 'nics' && action !== 'set'));
  const reseeds =
    changesSeed(changes) ||
    changesAddresses(changes, desired) ||
    comesOrGoes ||
    followsVm ||
    sets('vsphere.customize.os');

  if (reseeds) {
    notes[SEED_IS_OURS] = isWanted;
    notes[SEED_REPORTS] = isWanted && (policy['wait_for.cloud_init'] || notes[SEED_REPORTS]);
    const cleared = wasOurs ? emptySeedKeys() : [];
    for (const [key, value] of isWanted
      ? await seedKeys(machine, desired.vm.name, desired.vm.os, notes, desired.vm)
      : cleared) {
      const differs = value !== (machine.extraConfig.get(key) ?? '');
      if (differs && !edit.extraConfig.has(key)) edit.extraConfig.set(key, value);
    }
  }
  if (
    machine.notes
      ? differ(machine.notes, notes)
      : reseeds || notes[FORMER_CORES] || needsNotes(machine, changes, desired)
  ) {
    edit.extraConfig.set(NOTES_KEY, formatNotes(notes));
  }
}

function differ(a: Notes, b: Notes): boolean {
  return formatNotes(a) !== formatNotes(b);
}

/** A VM made by another tool gets notes only once a change has nowhere else to go. */
function needsNotes(machine: Machine, changes: readonly Difference[], desired: VmSpec): boolean {
  return changes.some((each) => {
    if (each.action === 'set') return each.key === 'agent' || (each.key === 'tags' && !machine.onVcenter);
    const nic = desired.nics[each.slot];
    return ['device', 'seed'].includes(desired.disks[each.slot]?.kind ?? '') || ADDRESS_KEYS.some((key) => nic?.[key]);
  });
}
