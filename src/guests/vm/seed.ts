// What a VM's seed means, and so which edits change it.

import { IP_FAMILIES } from '../../schema/addresses.ts';
import { equal } from '../../schema/field.ts';
import { pathText } from '../../schema/problem.ts';
import { compareSlots } from '../../schema/slots.ts';
import type { Difference } from '../change.ts';
import type { SeedEdit, SeedKind } from '../kind.ts';
import type { Nic, VmSpec } from './spec.ts';

export const SEED_INPUTS = ['cloud_init', 'ignition', 'combustion'];

function lowestNic({ nics }: VmSpec): string | undefined {
  return Object.keys(nics).sort(compareSlots)[0];
}

function hasAddress(nic: Nic | undefined): boolean {
  return IP_FAMILIES.some((family) => nic?.[`${family}.address`]);
}

/** Whether the network configuration has an entry for this NIC. Without any, the guest takes DHCP on its first. */
function namesNic(spec: VmSpec, slot: string, isByPlatform: boolean): boolean {
  const { vm, nics } = spec;
  const hasResolver = vm['cloud_init.dns_servers'].length > 0 || vm['cloud_init.dns_domain'] !== '';
  const hasConfig = isByPlatform || hasResolver || Object.values(nics).some(hasAddress);
  return !vm['cloud_init.network_config'] && (hasAddress(nics[slot]) || (hasConfig && slot === lowestNic(spec)));
}

function readdresses(difference: Difference, { stored, desired, isByPlatform }: SeedEdit<VmSpec>): boolean {
  const key = difference.action === 'set' ? difference.key : undefined;
  if (difference.part === 'vm') return key?.startsWith('cloud_init.dns_') === true;
  const isAddressing = key === undefined || key === 'mac' || key.startsWith('ipv');
  const isNamed = [stored, desired].some((spec) => namesNic(spec, difference.slot, isByPlatform));
  return difference.part === 'nics' && isAddressing && isNamed;
}

function hostnameOf({ vm }: VmSpec): string {
  return vm['cloud_init.hostname'] || vm.name;
}

function runsAgain({ vm }: VmSpec): boolean {
  return !vm.ignition && !vm.combustion;
}

function isAlteredBy(difference: Difference, edit: SeedEdit<VmSpec>): boolean {
  const { stored, desired, isByPlatform, followsName } = edit;
  if (difference.part !== 'vm' || difference.action !== 'set') return readdresses(difference, edit);
  const { key, from, to, path } = difference;
  if (key === 'name' || key === 'cloud_init.hostname')
    return followsName && runsAgain(desired) && hostnameOf(stored) !== hostnameOf(desired);
  // Windows takes its password as it is, and the others a hash.
  if (key === 'os') return [from, to].includes('windows') && (isByPlatform || desired.vm['cloud_init.password'] !== '');
  return SEED_INPUTS.includes(path[0] ?? '');
}

/** The same keys in another order, and DHCP on the lowest NIC whether or not it is written out. */
function withStoredSpelling({ stored, desired, isByPlatform }: Omit<SeedEdit<VmSpec>, 'followsName'>): VmSpec {
  const [had, wanted] = [stored.vm['cloud_init.ssh_keys'], desired.vm['cloud_init.ssh_keys']];
  const isReordered = !equal(had, wanted) && equal(had.toSorted(), wanted.toSorted());
  const vm = isReordered ? { ...desired.vm, 'cloud_init.ssh_keys': had } : desired.vm;

  const slot = lowestNic(desired) ?? '';
  const [was, is] = [stored.nics[slot], desired.nics[slot]];
  const isPlainDhcp = (nic: Nic): boolean => ['', 'dhcp'].includes(nic['ipv4.address']) && !nic['ipv6.address'];
  // A platform's own seed configures only what is written out.
  const isSame = was && is && isPlainDhcp(was) && isPlainDhcp(is) && (was['ipv4.address'] || !isByPlatform);
  const nics = isSame ? { ...desired.nics, [slot]: { ...is, 'ipv4.address': was['ipv4.address'] } } : desired.nics;
  return { ...desired, vm, nics };
}

export const vmSeed: SeedKind<VmSpec> = {
  isMovedBy: ({ path }) => pathText(path) === 'vsphere.seed_medium',
  isAlteredBy,
  readdresses,
  runsAgain,
  withStoredSpelling,
  holds: ({ part }, key) => (part === 'vm' ? SEED_INPUTS.includes(key.split('.')[0] ?? '') : /^ipv[46]\./.test(key)),
};
