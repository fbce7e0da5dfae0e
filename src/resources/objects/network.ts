import { isDeepStrictEqual } from 'node:util';
import { standingProblems } from '../../lifecycle/preflight.ts';
import type { Session } from '../../lifecycle/session.ts';
import type { Network, NetworkExtras, NetworkService, NetworkSpec, Subnet } from '../../platforms/objects.ts';
import type { Problem } from '../../schema/problem.ts';
import { readTree } from '../../schema/tree.ts';
import { activeOutputs } from './common-fields.ts';
import { defaultRange, type NetworkSettings, networkFields, networkProblems } from './network-fields.ts';
import type { Context, ObjectType } from './object-type.ts';
import { foreseeUsers, refuseWhileUsed } from './users.ts';

function serviceOf({ session: { driver } }: Context): NetworkService {
  if (!driver.objects.networks) throw new Error('This platform does not manage networks.');
  return driver.objects.networks;
}

function extrasIn({ routes, dns, libvirt }: NetworkSettings): NetworkExtras {
  return { routes, services: dns.srv, isLocalOnly: dns.local_only, dnsmasqOptions: libvirt.dnsmasq_options };
}

const NO_EXTRAS: NetworkExtras = { routes: {}, services: {}, isLocalOnly: true, dnsmasqOptions: [] };

/** Those of `extras` that any of the settings declare. Somebody else may have given the network the others. */
function declaredAmong(extras: NetworkExtras, ...all: readonly NetworkSettings[]): Partial<NetworkExtras> {
  const isDeclared = (key: keyof NetworkExtras): boolean =>
    all.some((settings) => JSON.stringify(extrasIn(settings)[key]) !== JSON.stringify(NO_EXTRAS[key]));
  return Object.fromEntries(Object.entries(extras).filter(([key]) => isDeclared(key as keyof NetworkExtras)));
}

function withExtras(settings: Partial<NetworkSettings>, extras: Partial<NetworkExtras>): Partial<NetworkSettings> {
  const { routes, services: srv, isLocalOnly, dnsmasqOptions } = { ...NO_EXTRAS, ...extras };
  const dns = settings.dns && { ...settings.dns, srv, local_only: isLocalOnly };
  return { ...settings, routes, dns, libvirt: { dnsmasq_options: dnsmasqOptions } };
}

/** A bridge name or a range that the settings leave open stays as it is at `present`, where that still fits. */
function specOf(settings: NetworkSettings, present?: NetworkSpec, before = settings): NetworkSpec {
  const { name, mode, ipv4, ipv6, leases } = settings;
  const { srv: _srv, local_only: _localOnly, ...dns } = settings.dns;
  const range = ({ dhcp_start: start, dhcp_end: end }: typeof ipv6): Subnet['dhcp'] =>
    start ? { start, end } : undefined;
  const presentRange = present?.ipv4?.address === ipv4.address ? present.ipv4.dhcp : undefined;
  const dhcp = ipv4.address && ipv4.dhcp ? (range(ipv4) ?? presentRange ?? defaultRange(ipv4.address)) : undefined;
  return {
    name,
    mode,
    bridge: settings.bridge || (present?.mode === 'bridge' ? undefined : present?.bridge),
    mtu: settings.mtu || undefined,
    vlan: settings.vlan || undefined,
    zone: settings.proxmox.zone || undefined,
    hosts: settings.proxmox.hosts,
    ipv4: ipv4.address ? { address: ipv4.address, dhcp } : undefined,
    ipv6: ipv6.address ? { address: ipv6.address, dhcp: range(ipv6) } : undefined,
    leases,
    dns: { ...dns, domain: dns.domain || undefined },
    startOnBoot: settings.start_on_boot,
    extras: declaredAmong(extrasIn(settings), settings, before),
  };
}

function settingsOf({
  name,
  mode,
  bridge = '',
  mtu = 0,
  vlan = 0,
  zone,
  hosts,
  ipv4,
  ipv6,
  leases,
  dns,
  startOnBoot,
}: Network): Partial<NetworkSettings> {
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
    vlan,
    ...((zone || hosts) && { proxmox: { zone: zone ?? '', hosts: hosts ?? [] } }),
    ipv4: { ...subnet(ipv4), dhcp: !ipv4 || ipv4.dhcp !== undefined },
    ipv6: subnet(ipv6),
    leases,
    dns: { ...dns, domain: dns.domain ?? '', srv: {}, local_only: true },
    start_on_boot: startOnBoot,
  };
}

function noVlanOnLibvirt({ vlan }: NetworkSettings, { platform }: Session): Problem[] {
  return vlan && platform === 'libvirt'
    ? [{ path: ['vlan'], message: 'A libvirt network has no VLAN of its own. Set vlan on the NICs.' }]
    : [];
}

export const network: ObjectType<typeof networkFields, Network> = {
  noun: 'network',
  satisfies: 'network',
  onlyOn: {
    platforms: ['libvirt', 'proxmox'],
    otherwise: 'steady_network works only on libvirt and Proxmox VE. On vsphere, name an existing network in the VM.',
  },
  description: 'A NAT, routed, isolated or bridged network: a libvirt network, or an SDN VNet on Proxmox VE.',
  fields: networkFields,
  outputs: activeOutputs,

  check: networkProblems,
  checkNew: noVlanOnLibvirt,

  async review({ before, after, state, session, changes, isKnown, lookUp }) {
    const present = specOf(before);
    const wanted = specOf(after, present);
    const verdict = {
      replace: changes('name') ? (['name'] as const) : [],
      outputs: state.active ? undefined : { active: true },
    };
    const checkEdit = session.connection?.objects.networks?.checkEdit;
    if (checkEdit) {
      const isEdited = !changes('name') && (!state.active || !isDeepStrictEqual(present, wanted));
      // The networks of a run may each have edits left pending.
      if (isEdited) session.ledger.expect('changed', 'network', state.id);
      const problems = isEdited
        ? await lookUp(async ({ task }) => standingProblems(session, await checkEdit(wanted, task), task))
        : [];
      return {
        ...verdict,
        problems: problems?.filter(({ path: [root] }) => !root || isKnown(root as keyof NetworkSettings)),
      };
    }
    const differs = {
      mode: changes('mode'),
      bridge: changes('bridge'),
      mtu: changes('mtu'),
      ipv4: !isKnown('ipv4') || !isDeepStrictEqual(present.ipv4, wanted.ipv4),
      ipv6: changes('ipv6'),
      routes: changes('routes'),
      libvirt: changes('libvirt'),
      dns: !isDeepStrictEqual({ ...before.dns, hosts: {} }, { ...after.dns, hosts: {} }),
    };
    const message = 'Changing this restarts the network, which apply refuses while VMs run on it.';
    const restarts = state.active && !changes('name') ? Object.entries(differs).filter(([, yes]) => yes) : [];
    return {
      ...verdict,
      problems: [
        ...noVlanOnLibvirt(after, session),
        ...restarts.map(([name]) => ({ path: [name], message, warning: true })),
      ],
    };
  },
  describe: (found) => ({
    observed: found.extras ? withExtras(settingsOf(found), found.extras) : settingsOf(found),
    outputs: { id: found.id, active: found.active },
  }),
  drift: (observed, settings) =>
    observed.libvirt ? withExtras(observed, declaredAmong(extrasIn({ ...settings, ...observed }), settings)) : observed,

  losses: ({ name }) => [{ kind: 'network', names: [String(name)], fix: 'Keep it, or move the NICs to another.' }],

  async foresee({ name }, context, isReplaced) {
    const users = await serviceOf(context).users?.(name, context.task);
    return users ? foreseeUsers(context, { kind: 'network', name }, users, isReplaced) : { problems: [] };
  },

  preflight: (settings, _, context) => serviceOf(context).preflight(specOf(settings), context.task),
  find: ({ id }, context) => serviceOf(context).find(String(id), context.task),
  create: (settings, context) =>
    serviceOf(context).create(specOf(settings), context.task, () =>
      context.created?.({ id: settings.name, active: false }),
    ),
  update(found, settings, context, { state }) {
    const before = readTree(networkFields, state, { problems: [], unknown: [] });
    return serviceOf(context).update(found.id, specOf(settings, found, before), context.task);
  },
  async delete({ id, name }, context, { notes }) {
    const service = serviceOf(context);
    await refuseWhileUsed(context, async () => (await service.users?.(name, context.task)) ?? [], notes);
    await service.delete(id, context.task);
  },
};
