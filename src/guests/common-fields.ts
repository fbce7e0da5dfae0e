// The fields that mean the same for every kind of guest.

import { interfaceAddress, ipAddress, mac } from '../schema/addresses.ts';
import { amount, choice, count, flag, line, listOf, matching, name, prose, setOf, textOf } from '../schema/codecs.ts';
import { BadValue, group, keyedValues, setting, sticky } from '../schema/field.ts';

export function commonFields(noun: string) {
  return {
    description: setting(prose, 'Notes. `""` clears inherited ones.'),
    tags: setting(setOf(name), 'Tags. `[]` clears inherited ones.'),
    template: setting(flag, `Make the ${noun} a template, which is never started.`, { neverInherited: true }),
    host: sticky(name, `The host to run on; changing it migrates. Unset: wherever the cluster puts the ${noun}.`),
    power: setting(
      choice('on', 'off', 'ignore'),
      `The power state to keep. With \`ignore\` a new ${noun} is started once.`,
      {
        neverInherited: true,
      },
    ),
    start_on_boot: setting(flag, `Start the ${noun} when its host starts.`),
    protect: setting(flag, `Refuse to destroy the ${noun} or to delete any of its disks.`, { neverInherited: true }),
  };
}

export const linkFields = {
  network: setting(name, 'The network, bridge or port group. A new NIC needs one.', { needed: true }),
  vlan: setting(count(0, 4094), 'The VLAN tag; 0 means untagged.'),
  mac: sticky(mac, 'The MAC address. Unset: generated once, then kept.'),
  mtu: setting(count(0, 65520), "The MTU offered to the guest; 0 means the platform's default."),
  connected: setting(flag, 'Whether the link is up.', { initial: true }),
  firewall: setting(flag, "Filter the NIC with the platform's firewall."),
  rate_limit: setting(amount(1e6), 'MiB per second; 0 means no limit.'),
  ipv4: group('IPv4 settings, delivered at boot and bound to the MAC.', {
    address: setting(interfaceAddress('ipv4'), 'An address in CIDR form, or `dhcp`.'),
    gateway: setting(ipAddress('ipv4'), 'The default gateway, with a static address.'),
  }),
  ipv6: group('IPv6 settings, delivered at boot and bound to the MAC.', {
    address: setting(interfaceAddress('ipv6'), 'An address in CIDR form, `dhcp`, or `auto` for SLAAC.'),
    gateway: setting(ipAddress('ipv6'), 'The default gateway, with a static address.'),
  }),
};

export const dnsName = /^[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?$/i;
const domain = matching(dnsName, 'a domain such as "example.com"');
const domains = textOf((text) => (text.match(/[^ \t\r\n,]+/g) ?? []).map((each) => domain.parse(each)).join(' '));

export const resolverFields = {
  dns_servers: setting(listOf(ipAddress()), 'Name servers.'),
  dns_domain: setting(domains, "Search domains, with spaces or commas between them. The first is the guest's own."),
};

function checkNativeKey(key: string): void {
  if (!/^[a-z][a-z0-9_-]*$/.test(key))
    throw new BadValue(`${JSON.stringify(key)} is no Proxmox key. Write one such as "cpulimit".`);
}

export const proxmoxFields = {
  vm_id: sticky(count(100, 999_999_999), 'The VMID. Unset: the next free one.'),
  pool: setting(matching(/^[\w.-]+(\/[\w.-]+)*$/, 'a pool name such as "production"'), 'The resource pool.'),
  startup: setting(line, 'Start and shutdown order, such as `order=1,up=30`.'),
  config: keyedValues('Any other native key. Only declared keys are managed.', checkNativeKey, line),
};
