// Proxmox records every change of a running container's NIC as made, so one that it does not make cannot wait either.

import { interfaceNameOf } from '../../../../guests/container/checks.ts';
import { canonicalIp } from '../../../../schema/addresses.ts';
import { parseSlot } from '../../../../schema/slots.ts';
import { checkBridge } from '../../guest/fields.ts';
import { checkSlotCount } from '../../guest/slots.ts';
import type { ContainerFamilyRules, ContainerFieldRules, ContainerRule } from './types.ts';
import { flagOption } from './types.ts';

function address(option: string): ContainerRule<string> {
  return {
    read: (nic) =>
      nic
        .text(option)
        .replace(/^manual$/, '')
        .replace(/^[^/]+/, canonicalIp),
    write: (nic, value) => nic.put(option, value || undefined),
    impact: {
      when: 'unless it is or was `dhcp` or `auto`',
      live: ({ from, to }) => ![from, to].some((each) => each === 'dhcp' || each === 'auto'),
      otherwise: 'offline',
    },
  };
}

function gateway(option: string): ContainerRule<string> {
  return { ...address(option), impact: 'live' };
}

export const nicFields = {
  name: {
    read: (nic) => nic.text('name'),
    write: (nic, name, { slot }) => nic.put('name', name || interfaceNameOf(slot)),
    same: (wanted, found, { slot }) => wanted === '' && found === interfaceNameOf(slot),
    // The container's own network configuration would still have the old name.
    impact: 'offline',
  },
  network: {
    read: (nic) => nic.text('bridge'),
    write: (nic, bridge) => nic.put('bridge', bridge),
    check: checkBridge,
    impact: 'live',
  },
  vlan: { read: (nic) => nic.number('tag'), write: (nic, tag) => nic.put('tag', tag || undefined), impact: 'live' },
  mac: {
    read: (nic) => nic.text('hwaddr').toLowerCase(),
    write: (nic, mac) => nic.put('hwaddr', mac.toUpperCase() || undefined),
    impact: 'live',
  },
  mtu: {
    read: (nic) => nic.number('mtu'),
    write: (nic, mtu) => nic.put('mtu', mtu || undefined),
    check: (mtu) => (mtu > 0 && mtu < 64 ? 'Write 64 or more.' : undefined),
    impact: 'offline',
  },
  connected: {
    read: (nic) => !nic.flag('link_down'),
    write: (nic, isUp) => nic.put('link_down', !isUp, false),
    impact: 'live',
  },
  firewall: flagOption('firewall', 'live'),
  rate_limit: {
    read: (nic) => nic.number('rate'),
    write: (nic, rate) => nic.put('rate', rate || undefined),
    impact: 'live',
  },
  'ipv4.address': address('ip'),
  'ipv4.gateway': gateway('gw'),
  'ipv6.address': address('ip6'),
  'ipv6.gateway': gateway('gw6'),
} satisfies ContainerFieldRules<'nics'>;

export const nicRules = {
  fields: nicFields,
  keys: ['net'],
  needs: () => 'VM.Config.Network',
  isRootOnly: () => false,
  add: 'live',
  // Proxmox reads only the first digit, and would unplug another NIC.
  remove: { when: 'up to `net9`', live: ({ slot }) => parseSlot(slot).index < 10, otherwise: 'offline' },
  checkSlot: (slot: string) => checkSlotCount(slot, { net: 32 }),
} satisfies ContainerFamilyRules;
