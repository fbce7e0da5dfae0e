import type { VmSituation } from '../../../../guests/vm/rules.ts';
import { canonicalIp } from '../../../../schema/addresses.ts';
import type { FieldRule, FieldRules } from '../../../shared/field-rules.ts';
import { listOf } from '../../../shared/rows.ts';
import { checkBridge } from '../../guest/fields.ts';
import { checkSlotCount } from '../../guest/slots.ts';
import type { Properties } from '../../properties.ts';
import { CLOUD_INIT_PRIVILEGES, canPlug, type FamilyRules, type ProxmoxFacts } from '../facts.ts';

/** A NIC is two keys: `netN` and cloud-init's `ipconfigN`. */
export interface NicKeys {
  readonly options: Properties;
  /** Undefined in the running view: Proxmox counts new addresses as in effect before the guest has booted with them. */
  readonly addresses: Properties | undefined;
}

const MOST_QUEUES = 64;

export function addressKeyOf(slot: string): string {
  return slot.replace('net', 'ipconfig');
}

const plugged = {
  when: 'with `network` in `proxmox.hotplug`',
  live: ({ facts, desired }: VmSituation<ProxmoxFacts>) =>
    canPlug(facts, 'network') && desired.vm['proxmox.hotplug'].includes('network'),
};

const replugged = { ...plugged, when: `${plugged.when}, by unplugging the NIC and plugging it in again` };

function address(option: string): FieldRule<string, ProxmoxFacts, NicKeys, NicKeys> {
  return {
    read: ({ addresses }) => addresses?.text(option).replace(/^[^/]+/, canonicalIp),
    write: ({ addresses }, value) => addresses?.put(option, value || undefined),
    impact: 'restart',
  };
}

export const nicFields = {
  network: {
    read: ({ options }) => options.text('bridge'),
    write: ({ options }, bridge) => options.put('bridge', bridge || undefined),
    check: checkBridge,
    impact: 'live',
  },
  vlan: {
    read: ({ options }) => options.number('tag'),
    write: ({ options }, tag) => options.put('tag', tag || undefined),
    impact: 'live',
  },
  lease: { unsupported: 'Proxmox VE reserves no addresses for a VM. Set ipv4.address instead.' },
  macvtap: { unsupported: 'Proxmox VE has no macvtap. Remove this.' },
  trunks: {
    read: ({ options }) => listOf(options.get('trunks')).sort(),
    write: ({ options }, trunks) => options.put('trunks', trunks.join(';') || undefined),
    impact: 'live',
  },
  mac: {
    read: ({ options }) => options.text('macaddr').toLowerCase(),
    write({ options }, mac) {
      const before = options.inEffect?.get('macaddr');
      if (mac) options.put('macaddr', before?.toLowerCase() === mac ? before : mac.toUpperCase());
    },
    impact: replugged,
  },
  model: {
    read: ({ options }) => options.text('model'),
    write: ({ options }, model) => options.put('model', model),
    check: (model) => (/^[\w-]+$/.test(model) ? undefined : 'Write a model such as "virtio", "e1000e" or "vmxnet3".'),
    impact: replugged,
  },
  mtu: {
    read: ({ options }) => options.number('mtu'),
    write: ({ options }, mtu) => options.put('mtu', mtu || undefined),
    check(mtu, { slot, desired }) {
      if (mtu > 1 && mtu < 576) return "Write 576 or more, or 1 for the bridge's own MTU.";
      return mtu > 0 && desired.nics[slot]?.model !== 'virtio'
        ? 'Only model = "virtio" takes an MTU. Remove one of the two.'
        : undefined;
    },
    impact: replugged,
  },
  queues: {
    read: ({ options }) => options.number('queues'),
    write: ({ options }, queues) => options.put('queues', queues, 0),
    check: (queues) => (queues > MOST_QUEUES ? `Proxmox VE allows up to ${MOST_QUEUES}.` : undefined),
    impact: replugged,
  },
  connected: {
    read: ({ options }) => !options.flag('link_down'),
    write: ({ options }, isUp) => options.put('link_down', !isUp, false),
    impact: 'live',
  },
  firewall: {
    read: ({ options }) => options.flag('firewall'),
    write: ({ options }, isOn) => options.put('firewall', isOn, false),
    impact: 'live',
  },
  rate_limit: {
    read: ({ options }) => options.number('rate'),
    write: ({ options }, rate) => options.put('rate', rate, 0),
    impact: 'live',
  },
  'ipv4.address': address('ip'),
  'ipv4.gateway': address('gw'),
  'ipv6.address': address('ip6'),
  'ipv6.gateway': address('gw6'),
} satisfies FieldRules<'nics', 'proxmox', ProxmoxFacts, NicKeys>;

export const nicRules = {
  fields: nicFields,
  keys: ['net', 'ipconfig'],
  needs: ({ path }) => (path[2]?.startsWith('ipv') ? CLOUD_INIT_PRIVILEGES : ['VM.Config.Network']),
  isRootOnly: () => false,
  add: plugged,
  remove: plugged,
  checkSlot: (slot: string) => checkSlotCount(slot, { net: 32 }),
} satisfies FamilyRules;
