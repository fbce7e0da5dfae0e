// What can be found wrong with a proposal by asking the host. Nothing here writes.

import { posix } from 'node:path';
import type { Difference } from '../../../guests/change.ts';
import { waitsForAddress } from '../../../guests/policy-fields.ts';
import type { Disk, Nic } from '../../../guests/vm/spec.ts';
import { IP_FAMILIES, staticAddress } from '../../../schema/addresses.ts';
import type { Path, Problem } from '../../../schema/problem.ts';
import { formatSize } from '../../../schema/units.ts';
import type { Proposal } from '../../driver.ts';
import { ARCHITECTURE, domainRef, type Host } from '../host.ts';
import { findNetwork, traitsOf } from '../networks.ts';
import { poolProblem } from '../volumes/new-volumes.ts';
import { choosePool, findPool, findVolume } from '../volumes/pools.ts';
import { ConnectionError, ifFound, LibvirtError } from '../wire/errors.ts';
import { checkFragment, contradictedAttribute } from './fields/fragment-check.ts';
import { FIREWALL_FILTER, USER_NETWORK } from './fields/nics.ts';
import { isSameHost } from './fields/vm.ts';
import { defaultVariablesPath } from './nvram.ts';
import { find, powerOf } from './observe.ts';
import { attachProblem, notWhileRunning } from './update/prerequisites.ts';

/** Whether a difference adds the device, or sets one of these keys. */
type Writes = (...keys: string[]) => boolean;

function writesAt(differences: readonly Difference[], part: string, slot: string): Writes {
  const own = differences.filter((each) => each.part === part && each.slot === slot);
  return (...keys) => own.some((each) => each.action === 'add' || (each.action === 'set' && keys.includes(each.key)));
}

export async function inspect(host: Host, proposal: Proposal): Promise<Problem[]> {
  const { differences, desired } = proposal;
  const found = await Promise.all([
    checkMachine(host, proposal, writesAt(differences, 'vm', '')),
    checkSource(host, proposal),
    checkWait(host, proposal),
    ...Object.entries(desired.disks).map(([slot, disk]) =>
      checkDisk(host, proposal, slot, disk, writesAt(differences, 'disks', slot)),
    ),
    ...Object.entries(desired.nics).map(([slot, nic]) =>
      checkNic(host, slot, nic, writesAt(differences, 'nics', slot)),
    ),
    ...Object.entries(desired.pci).map(([slot, { address }]) =>
      writesAt(differences, 'pci', slot)('address') ? checkPci(host, slot, address) : [],
    ),
  ]);
  return [...found.flat(), ...checkContradiction(proposal)];
}

/** Not one of the rules, which cannot tell a clone: that leaves alone whatever it does not declare. */
function checkContradiction({ desired, policy }: Proposal): Problem[] {
  const source = desired.vm['libvirt.xml'];
  if (source === '' || policy['clone.vm'] || checkFragment(source, desired)) return [];
  const attribute = contradictedAttribute(desired);
  const message = `This sets what the attribute ${attribute} does, to another value. Set that attribute.`;
  return attribute ? [{ path: ['libvirt', 'xml'], message }] : [];
}

/** The message of a look-up that refuses. A lost connection says nothing about the configuration. */
async function refusalOf(path: Path, lookUp: Promise<unknown>): Promise<Problem[]> {
  try {
    await lookUp;
    return [];
  } catch (error) {
    if (error instanceof ConnectionError) throw error;
    return [{ path, message: (error as Error).message }];
  }
}

async function checkMachine(
  host: Host,
  { vm: existing, desired: { vm } }: Proposal,
  writes: Writes,
): Promise<Problem[]> {
  const problems: Problem[] = [];
  if (!existing || writes('libvirt.machine', 'libvirt.accelerator')) {
    const { machines, hasKvm } = await host.capabilities();
    const machine = vm['libvirt.machine'];
    if (machines.length === 0)
      problems.push({ path: ['libvirt', 'machine'], message: `The host has no QEMU for ${ARCHITECTURE}. Install it.` });
    else if (!machines.includes(machine)) {
      problems.push({
        path: ['libvirt', 'machine'],
        message: `The host has no machine type "${machine}". Write "q35", "pc", or one that "virsh capabilities" lists.`,
      });
    }
    if (writes('libvirt.accelerator') && vm['libvirt.accelerator'] === 'kvm' && !hasKvm) {
      problems.push({
        path: ['libvirt', 'accelerator'],
        message: 'The host has no KVM. Enable it, or remove this to emulate.',
      });
    }
  }
  if (!existing && vm.host && !isSameHost(vm.host, await host.name())) {
    problems.push({
      path: ['host'],
      message: `This provider is connected to "${await host.name()}". For another host, configure another provider.`,
    });
  }
  if (existing && writes('name') && (await find(host, vm.name))) {
    problems.push({ path: ['name'], message: `Another VM is named "${vm.name}". Choose another name.` });
  }
  if (writes('cpu_model') && !['', 'host', 'host-model', 'max'].includes(vm.cpu_model)) {
    const models = await host.client.call('connectGetCpuModelNames', { arch: ARCHITECTURE });
    const message = `libvirt knows no CPU model "${vm.cpu_model}". Write "host", "host-model", or one that "virsh cpu-models ${ARCHITECTURE}" lists.`;
    if (!models.includes(vm.cpu_model)) problems.push({ path: ['cpu_model'], message });
  }
  if (vm.firmware === 'efi' && writes('firmware', 'secure_boot')) {
    problems.push(
      ...(await refusalOf(
        [vm.secure_boot ? 'secure_boot' : 'firmware'],
        defaultVariablesPath(host, vm.name, vm.secure_boot),
      )),
    );
  }
  return problems;
}

/** Only a warning, since the same run may stop the source. */
async function checkStopped(host: Host, path: Path, name: string): Promise<Problem[]> {
  const source = await find(host, name);
  const isRunning = source && ((await ifFound(powerOf(host, source.uuid))) ?? 'off') !== 'off';
  return isRunning ? [{ path, message: notWhileRunning(name), warning: true }] : [];
}

async function checkSource(host: Host, { vm, policy }: Proposal): Promise<Problem[]> {
  const { 'clone.vm': name, 'clone.snapshot': snapshot, 'clone.storage': storage } = policy;
  if (vm || !name) return [];
  const problems = storage ? await checkStorage(host, ['clone', 'storage'], storage) : [];
  if (!snapshot) return [...problems, ...(await checkStopped(host, ['clone', 'vm'], name))];
  const source = await find(host, name);
  const taken = source ? await host.client.call('domainListAllSnapshots', { domain: domainRef(source.uuid) }) : [];
  if (!source || taken.some((each) => each.name === snapshot)) return problems;
  const message = `"${name}" has no snapshot "${snapshot}". It has: ${taken.map((each) => each.name).join(', ') || 'none'}.`;
  return [...problems, { path: ['clone', 'snapshot'], message, missing: { kind: 'snapshot', name: snapshot } }];
}

async function checkStorage(host: Host, path: Path, declared: string, format = ''): Promise<Problem[]> {
  const name = declared || host.defaultStorage;
  const [refusal] = await refusalOf(path, choosePool(host.client, name));
  if (refusal) {
    const isMissing = name === undefined || !(await findPool(host.client, name));
    return [isMissing ? { ...refusal, missing: { kind: 'storage', name: name ?? '' } } : refusal];
  }
  const pool = await choosePool(host.client, name);
  const onlyRaw =
    format === 'qcow2' && !pool.holdsFiles
      ? `"${pool.ref.name}" holds only raw volumes. Set format = "raw".`
      : undefined;
  const message = poolProblem(pool) ?? onlyRaw;
  return message ? [{ path, message }] : [];
}

async function checkDisk(
  host: Host,
  { vm, desired }: Proposal,
  slot: string,
  disk: Disk,
  writes: Writes,
): Promise<Problem[]> {
  const at = (key: string): Path => ['disks', slot, key];
  const problems: Problem[] = [];
  const hasFallback =
    disk.kind === 'seed' &&
    !disk.storage &&
    !host.defaultStorage &&
    Object.values(desired.disks).some((each) => each.storage);
  const isOurs = (disk.kind === 'volume' && !disk.attach) || disk.kind === 'seed';
  if (isOurs && !hasFallback && writes('storage', 'format'))
    problems.push(...(await checkStorage(host, at('storage'), disk.storage, disk.format)));
  if (vm && disk.volume && writes('size') && (await host.poolAt(disk.volume))?.type === 'logical') {
    problems.push({
      path: at('size'),
      message: 'libvirt cannot grow a logical volume. Run lvextend on the host, then write the new size here.',
    });
  }
  if (writes() && disk['copy_of.vm'])
    problems.push(...(await checkStopped(host, [...at('copy_of'), 'vm'], disk['copy_of.vm'])));

  // An absolute path to a medium may lie outside every pool, where libvirt cannot look.
  const isCheckable = disk.iso !== '' && (!posix.isAbsolute(disk.iso) || (await host.poolAt(disk.iso)));
  const key =
    writes('iso') && isCheckable ? 'iso' : (['image', 'attach'] as const).find((each) => writes() && disk[each]);
  if (!key) return problems;
  const lookUp = findVolume(host.client, disk[key]);
  const ambiguous = await refusalOf(at(key), lookUp);
  if (ambiguous.length > 0) return [...problems, ...ambiguous];
  const volume = await lookUp;
  if (!volume) {
    const message = `There is no volume "${disk[key]}" in any active pool. Give its path, "pool/name", or the id of a steady_${key === 'attach' ? 'disk' : 'image'}.`;
    return [...problems, { path: at(key), message, missing: { kind: 'volume', name: disk[key] } }];
  }
  if (key === 'image' && disk.size > 0 && disk.size < volume.capacity) {
    const least = formatSize(volume.capacity);
    problems.push({
      path: at('size'),
      message: `The image is ${least}, and disks never shrink. Write "${least}" or more.`,
    });
  }
  if (key === 'attach') {
    // A VM that is being replaced still holds it, under our name. Any other holder may let go in this run.
    const holder = vm ?? (await find(host, desired.vm.name));
    const message = await attachProblem(host, volume, holder?.uuid, disk.read_only);
    if (message) problems.push({ path: at(key), message, warning: true });
  }
  return problems;
}

async function checkNic(host: Host, slot: string, nic: Nic, writes: Writes): Promise<Problem[]> {
  const at = (key: string): Path => ['nics', slot, key];
  const problems: Problem[] = [];
  if (nic.firewall && writes('firewall')) {
    const hasFilter = await host.client.call('nwfilterLookupByName', { name: FIREWALL_FILTER }).then(
      () => true,
      (error) => (error instanceof LibvirtError ? false : Promise.reject(error)),
    );
    const message = `The host lacks libvirt's network filter "${FIREWALL_FILTER}". Install libvirt-daemon-config-nwfilter.`;
    if (!hasFilter) problems.push({ path: at('firewall'), message });
  }
  if (!nic.network || !writes('network', 'vlan')) return problems;

  const network = await findNetwork(host, nic.network);
  if (!network) {
    const names = (await host.client.call('connectListAllNetworks', {})).map(({ name }) => name).sort();
    const message = `There is no network or bridge "${nic.network}". Choose from: ${[...names, USER_NETWORK].join(', ')}, or a bridge of the host.`;
    return [...problems, { path: at('network'), message, missing: { kind: 'network', name: nic.network } }];
  }
  const { isActive, takesVlans } = await traitsOf(host, network);
  if (!isActive) {
    problems.push({
      path: at('network'),
      message: `The network is not active. Start it with: virsh net-start ${nic.network}`,
      warning: true,
    });
  }
  if (nic.vlan > 0 && !takesVlans) {
    const message = `libvirt cannot tag on "${nic.network}". Use an Open vSwitch network, a bridge with libvirt 11 or later, or a bridge per VLAN.`;
    problems.push({ path: at('vlan'), message });
  }
  return problems;
}

async function checkPci({ client }: Host, slot: string, address: string): Promise<Problem[]> {
  const devices = await client.call('nodeListDevices', { capability: 'pci' }).catch((error): string[] => {
    if (error instanceof LibvirtError) return [];
    throw error;
  });
  // A host without its device driver lists nothing, and then only the start can tell.
  if (!address || devices.length === 0 || devices.includes(`pci_${address.replace(/[:.]/g, '_')}`)) return [];
  return [
    {
      path: ['pci', slot, 'address'],
      message: `The host has no PCI device at ${address}. See "virsh nodedev-list pci".`,
    },
  ];
}

/** Without an agent, an address is known only if it is static or libvirt's own DHCP server gave it. */
async function checkWait(host: Host, { desired, policy }: Proposal): Promise<Problem[]> {
  if (desired.vm.agent || desired.vm.power === 'off') return [];
  if (policy['wait_for.cloud_init']) {
    return [
      {
        path: ['wait_for', 'cloud_init'],
        message: 'Only the guest agent can tell. Set agent = true, and install qemu-guest-agent in the guest.',
      },
    ];
  }
  if (!waitsForAddress(policy)) return [];
  const nics = Object.entries(desired.nics).filter(
    ([slot]) => !policy['wait_for.nic'] || slot === policy['wait_for.nic'],
  );
  for (const [, nic] of nics) {
    if (IP_FAMILIES.some((family) => staticAddress(nic[`${family}.address`]))) return [];
    const network = nic.network ? await findNetwork(host, nic.network) : undefined;
    if (!network || (await traitsOf(host, network)).hasDhcp) return [];
  }
  const message =
    'libvirt gives out no addresses on this network, so only the guest agent can tell. Set agent = true, and install qemu-guest-agent in the guest.';
  return [{ path: ['wait_for', 'address'], message }];
}
