import { checkSlotCount } from '../../guest/slots.ts';
import type { ContainerFamilyRules, ContainerFieldRules, ContainerRule } from './types.ts';
import { flagOption } from './types.ts';

function owner(option: string): ContainerRule<number> {
  return {
    read: (device) => device.number(option),
    write: (device, id) => device.put(option, id, 0),
    impact: 'restart',
  };
}

function text(option: string): ContainerRule<string> {
  return {
    read: (device) => device.text(option),
    write: (device, value) => device.put(option, value || undefined),
    impact: 'restart',
  };
}

export const deviceFields = {
  path: text('path'),
  mode: text('mode'),
  uid: owner('uid'),
  gid: owner('gid'),
  read_only: flagOption('deny-write', 'restart'),
} satisfies ContainerFieldRules<'devices'>;

export const deviceRules = {
  fields: deviceFields,
  keys: ['dev'],
  needs: () => 'VM.Config.Options',
  isRootOnly: () => true,
  add: { when: 'from Proxmox VE 9 on', live: ({ facts }) => facts.plugsDevices === true },
  remove: 'restart',
  checkSlot: (slot: string) => checkSlotCount(slot, { dev: 256 }),
} satisfies ContainerFamilyRules;
