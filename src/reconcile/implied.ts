// What a configuration declares without saying so.

import type { Configuration } from '../guests/configuration.ts';
import { IMPLIED_BY_GROUP } from '../guests/vm/fields.ts';
import type { PartialSpec } from '../guests/vm/spec.ts';
import { IP_FAMILIES } from '../schema/addresses.ts';
import { inputAt } from '../schema/inputs.ts';
import type { KnownVm } from './known-guest.ts';

export function withImplied(configuration: Configuration, vm: KnownVm): PartialSpec {
  const { declared, inputs } = configuration;
  const settings = { ...declared.vm };
  if (settings.template) settings.power = 'off';
  if (settings.secure_boot) settings.firmware ??= 'efi';
  for (const { group, key, value } of IMPLIED_BY_GROUP) {
    if (inputAt(inputs, group) !== null && vm.baseline.vm[key] === 'none') settings[key] ??= value;
  }
  const seed = seedSlot(configuration, vm);
  const disks = seed === undefined ? declared.disks : { ...declared.disks, [seed]: { kind: 'seed' as const } };
  return { ...declared, vm: settings, disks };
}

/** Where first-boot data goes when no disk is declared for it: where it is already, else where the platform likes. */
function seedSlot({ declared, inputs, policy }: Configuration, vm: KnownVm): string | undefined {
  const hasAddress = Object.values(declared.nics ?? {}).some((nic) => IP_FAMILIES.some((ip) => nic[`${ip}.address`]));
  const needsSeed = inputs.cloud_init !== undefined || declared.vm.ignition || hasAddress;
  if (!needsSeed || Object.values(declared.disks ?? {}).some((disk) => disk.kind === 'seed')) return undefined;
  const spokenFor = [...Object.keys(declared.disks ?? {}), ...policy.remove];
  const slots = Object.keys(vm.stored.disks);
  const present = slots.find((slot) => vm.stored.disks[slot]?.kind === 'seed' && !spokenFor.includes(slot));
  return present ?? vm.rules.seedSlot?.([...spokenFor, ...slots]);
}
