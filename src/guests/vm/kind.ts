import type { Meaning } from '../../schema/field.ts';
import { compareSlots, parseSlot } from '../../schema/slots.ts';
import type { GuestKind, Reference } from '../kind.ts';
import { checkVm } from './checks.ts';
import { findContradictions } from './contradictions.ts';
import { DISK_BUSES } from './disk-fields.ts';
import { withBootableOrder, withImplied } from './implied.ts';
import { otherNames } from './other-names.ts';
import { clonedVmPolicyFields } from './policy-fields.ts';
import { SEED_INPUTS, vmSeed } from './seed.ts';
import { type PartialVmSpec, type VmSpec, vmLayout } from './spec.ts';

export const vmKind: GuestKind<VmSpec, PartialVmSpec> = {
  type: 'vm',
  noun: 'VM',
  layout: vmLayout,
  policyFields: clonedVmPolicyFields,
  otherNames,
  sourceKey: 'clone.vm',
  seedInputs: SEED_INPUTS,
  seed: vmSeed,
  driveInputs: { content: ['image', 'copy_of'], device: 'device', cdrom: 'iso', seed: 'cloud_init' },
  answers: (stored) => stored.vm.agent,
  bootSlots,
  stateIn: ({ vm }) => [...(vm.firmware === 'efi' ? ['efi'] : []), ...(vm.tpm ? ['tpm'] : [])],
  driveHas,
  contradictions: findContradictions,
  implied: withImplied,
  settle: withBootableOrder,
  check: checkVm,
  references,
};

function bootSlots({ vm, disks = {} }: PartialVmSpec): string[] {
  const slots = Object.keys(disks).sort(compareSlots);
  const byBus = DISK_BUSES.flatMap((bus) => slots.filter((slot) => parseSlot(slot).bus === bus));
  return [...new Set([...(vm.boot_order ?? []), ...byBus])].filter((slot) => disks[slot]?.kind === 'volume');
}

function driveHas(kind: Meaning, key: string): boolean {
  if (kind === 'cdrom') return key === 'iso';
  if (kind === 'seed') return key === 'storage';
  if (kind === 'device') return !['iso', 'size', 'storage', 'format'].includes(key);
  return key !== 'iso' && key !== 'device';
}

function references({ disks = {} }: PartialVmSpec): Reference[] {
  return Object.entries(disks).flatMap(
    ([slot, { iso, image, 'copy_of.vm': vm, 'copy_of.slot': from }]): Reference[] => {
      if (iso) return [{ path: ['disks', slot, 'iso'], kind: 'volume', name: iso }];
      if (image) return [{ path: ['disks', slot, 'image'], kind: 'volume', name: image, atCreation: true }];
      return vm
        ? [{ path: ['disks', slot, 'copy_of', 'vm'], kind: 'guest', name: vm, slot: from, atCreation: true }]
        : [];
    },
  );
}
