import { isDeepStrictEqual } from 'node:util';
import { defaultRange, type NetworkSettings, networkFields, networkProblems } from '../../objects/network-fields.ts';
import { libvirtOutputs } from '../../objects/storage-fields.ts';
import type { Network, NetworkService, NetworkSpec, Subnet } from '../../platforms/objects.ts';
import type { Context, ObjectType } from './object-type.ts';

function serviceOf({ session: { driver } }: Context): NetworkService {
  if (!driver.objects.networks) throw new Error('This platform does not manage networks.');
  return driver.objects.networks;
}

/** A bridge name or a range that the settings leave open stays as it is at `present`, where that still fits. */
function specOf(settings: NetworkSettings, present?: NetworkSpec): NetworkSpec {
  const { name, mode, ipv4, ipv6, leases, dns } = settings;
  const range = ({ dhcp_start: start, dhcp_end: end }: typeof ipv6): Subnet['dhcp'] =>
    start ? { start, end } : undefined;
  const presentRange = present?.ipv4?.address === ipv4.address ? present.ipv4.dhcp : undefined;
  const dhcp = ipv4.address && ipv4.dhcp ? (range(ipv4) ?? presentRange ?? defaultRange(ipv4.address)) : undefined;
  return {
    name,
    mode,
    bridge: settings.bridge || (present?.mode === 'bridge' ? undefined : present?.bridge),
    mtu: settings.mtu || undefined,
    ipv4: ipv4.address ? { address: ipv4.address, dhcp } : undefined,
    ipv6: ipv6.address ? { address: ipv6.address, dhcp: range(ipv6) } : undefined,
    leases,
    dns: { ...dns, domain: dns.domain || undefined },
    startOnBoot: settings.start_on_boot,
  };
}

function settingsOf({
  name,
  mode,
  bridge = '',
  mtu = 0,
  ipv4,
  ipv6,
  leases,
  dns,
  startOnBoot,
}: Network): NetworkSettings {
  const subnet = (found: Subnet | undefined): NetworkSettings['ipv6'] => ({
    address: found?.address ?? '',
    dhcp_start: found?.dhcp?.start ?? '',
    dhcp_end: found?.dhcp?.end ?? '',
  });
  return {
    name,
    mode: mode as NetworkSettings['mode'],
    bridge,
    mtu,
    ipv4: { ...subnet(ipv4), dhcp: !ipv4 || ipv4.dhcp !== undefined },
    ipv6: subnet(ipv6),
    leases,
    dns: { ...dns, domain: dns.domain ?? '' },
    start_on_boot: startOnBoot,
  };
}

export const network: ObjectType<typeof networkFields, Network> = {
  noun: 'network',
  satisfies: 'network',
  onlyOn: 'libvirt',
  description: 'A libvirt network: NAT, isolated or bridged, with DHCP and DNS.',
  fields: networkFields,
  outputs: libvirtOutputs,

  check: networkProblems,
  review({ before, after, state, changes, isKnown }) {
    const present = specOf(before);
    const wanted = specOf(after, present);
    const differs = {
      mode: changes('mode'),
      bridge: changes('bridge'),
      mtu: changes('mtu'),
      ipv4: !isKnown('ipv4') || !isDeepStrictEqual(present.ipv4, wanted.ipv4),
      ipv6: changes('ipv6'),
      dns: !isDeepStrictEqual({ ...before.dns, hosts: {} }, { ...after.dns, hosts: {} }),
    };
    const message = 'Changing this restarts the network, which apply refuses while VMs run on it.';
    const restarts = state.active && !changes('name') ? Object.entries(differs).filter(([, yes]) => yes) : [];
    return {
      replace: changes('name') ? ['name'] : [],
      problems: restarts.map(([name]) => ({ path: [name], message, warning: true })),
      outputs: state.active ? undefined : { active: true },
    };
  },
  describe: (found) => ({ observed: settingsOf(found), outputs: { id: found.id, active: found.active } }),

  preflight: (settings, _, context) => serviceOf(context).preflight(specOf(settings), context.task),
  find: ({ id }, context) => serviceOf(context).find(String(id), context.task),
  create: (settings, context) => serviceOf(context).create(specOf(settings), context.task),
  update: (found, settings, context) => serviceOf(context).update(found.id, specOf(settings, found), context.task),
  delete: ({ id }, context) => serviceOf(context).delete(id, context.task),
};
