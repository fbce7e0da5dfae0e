import { BlockList, isIPv6 } from 'node:net';
import type { Values } from '../../schema/field.ts';
import { toYaml } from './yaml.ts';

export interface AddressSettings {
  /** CIDR form, `dhcp`, or for IPv6 also `auto`. */
  readonly address?: string | null;
  readonly gateway?: string | null;
}

export interface SeedNic {
  readonly slot: string;
  readonly mac: string;
  readonly ipv4?: AddressSettings | null;
  readonly ipv6?: AddressSettings | null;
}

export interface Resolver {
  readonly addresses?: readonly string[];
  readonly search?: readonly string[];
}

/**
 * None where nothing is set. Without settings the lowest NIC takes DHCP and the others stay down, which is also what
 * cloud-init does when it is given no configuration.
 */
export function configuredNics(
  nics: readonly SeedNic[],
  resolver: Resolver | undefined,
): (SeedNic & { name: string })[] {
  const isSet = (nic: SeedNic): boolean => Boolean(nic.ipv4?.address || nic.ipv6?.address);
  if (!resolver && !nics.some(isSet)) return [];
  return nics
    .toSorted((a, b) => slotNumber(a) - slotNumber(b))
    .map((nic, index) => (index === 0 && !isSet(nic) ? { ...nic, ipv4: { address: 'dhcp' } } : nic))
    .filter(isSet)
    .map((nic) => ({ ...nic, name: `eth${slotNumber(nic)}` }));
}

/** Version 2 of cloud-init's network configuration. */
export function networkConfig(nics: readonly SeedNic[], resolver: Resolver | undefined): string | undefined {
  const ethernets = configuredNics(nics, resolver).map((nic) => [nic.name, ethernet(nic, resolver)]);
  return ethernets.length > 0 ? toYaml({ version: 2, ethernets: Object.fromEntries(ethernets) }) : undefined;
}

export function seedNics(nics: Readonly<Record<string, Values>>, macs: Readonly<Record<string, string>>): SeedNic[] {
  return Object.entries(nics).map(([slot, nic]) => {
    const [ipv4, ipv6] = ['ipv4', 'ipv6'].map((family) => ({
      address: String(nic[`${family}.address`] ?? ''),
      gateway: String(nic[`${family}.gateway`] ?? ''),
    }));
    return { slot, mac: macs[slot] ?? '', ipv4, ipv6 };
  });
}

function slotNumber(nic: SeedNic): number {
  return Number(nic.slot.replace(/\D/g, ''));
}

function ethernet(nic: SeedNic, resolver: Resolver | undefined): object {
  const families = [nic.ipv4, nic.ipv6];
  const addresses = families.flatMap((family) => (family?.address?.includes('/') ? [family.address] : []));
  const routes = families.flatMap((family) => (family?.gateway ? [defaultRoute(family.gateway, family.address)] : []));
  return {
    match: { macaddress: nic.mac.toLowerCase() },
    dhcp4: nic.ipv4?.address?.toLowerCase() === 'dhcp',
    dhcp6: nic.ipv6?.address?.toLowerCase() === 'dhcp' || undefined,
    'accept-ra': nic.ipv6?.address?.toLowerCase() === 'auto' || undefined,
    addresses: addresses.length > 0 ? addresses : undefined,
    routes: routes.length > 0 ? routes : undefined,
    nameservers: resolver,
  };
}

function defaultRoute(gateway: string, address: string | null | undefined): object {
  const family = isIPv6(gateway) ? 'ipv6' : 'ipv4';
  const [host = '', prefix] = (address ?? '').split('/');
  const subnet = new BlockList();
  if (prefix) subnet.addSubnet(host, Number(prefix), family);
  // Hosting providers hand out a /32 whose gateway lies elsewhere; the kernel takes that only as on-link.
  const outside = Boolean(prefix) && !subnet.check(gateway, family) && !/^fe80:/i.test(gateway);
  return { to: family === 'ipv6' ? '::/0' : '0.0.0.0/0', via: gateway, 'on-link': outside || undefined };
}
