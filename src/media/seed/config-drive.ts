// OpenStack's layout, which Cloudbase-Init reads on Windows.

import type { Inputs } from '../../schema/inputs.ts';
import { unpacked } from './documents.ts';
import { configuredNics, type Resolver, type SeedNic } from './network-config.ts';
import type { SeedFiles } from './types.ts';

export const CONFIG_DRIVE = {
  metaData: 'openstack/latest/meta_data.json',
  userData: 'openstack/latest/user_data',
  vendorData: 'openstack/latest/vendor_data.json',
  network: 'openstack/latest/network_data.json',
};

function netmask(prefix: number, isIpv6: boolean): string {
  const [groups, width] = isIpv6 ? [8, 16] : [4, 8];
  const bitsAt = (index: number): number => Math.min(width, Math.max(0, prefix - index * width));
  const values = Array.from({ length: groups }, (_, index) => 2 ** width - 2 ** (width - bitsAt(index)));
  return isIpv6 ? values.map((value) => value.toString(16)).join(':') : values.join('.');
}

export function networkData(nics: readonly SeedNic[], resolver: Resolver | undefined): string | undefined {
  const configured = configuredNics(nics, resolver);
  if (configured.length === 0) return undefined;
  const services = (resolver?.addresses ?? []).map((address) => ({ type: 'dns', address }));
  const networks = configured.flatMap((nic) =>
    (['ipv4', 'ipv6'] as const).flatMap((family) => {
      const { address, gateway } = nic[family] ?? {};
      const common = { id: `${nic.name}-${family}`, link: nic.name, dns_search: resolver?.search, services };
      const [host, prefix] = (address ?? '').split('/');
      if (!prefix) return address ? { ...common, type: address === 'auto' ? 'ipv6_slaac' : `${family}_dhcp` } : [];
      const any = family === 'ipv6' ? '::' : '0.0.0.0';
      const routes = gateway ? [{ network: any, netmask: any, gateway }] : [];
      return { ...common, type: family, ip_address: host, netmask: netmask(Number(prefix), family === 'ipv6'), routes };
    }),
  );
  const links = configured.map(({ name, mac }) => ({ id: name, type: 'phy', ethernet_mac_address: mac }));
  return JSON.stringify({ links, networks, services });
}

export function configDriveFiles(
  noCloud: SeedFiles,
  metaData: Inputs,
  account: { readonly user: string; readonly password: string; readonly keys: readonly string[] },
  network: string | Uint8Array | undefined,
): SeedFiles {
  const { 'instance-id': uuid, 'local-hostname': hostname, 'public-keys': _keys, meta, ...rest } = metaData;
  const own = {
    ...rest,
    uuid,
    hostname,
    public_keys: Object.fromEntries(account.keys.map((key, index) => [`key-${index}`, key])),
    admin_pass: account.password || undefined,
    meta: { ...(meta as object), ...(account.user && { admin_username: account.user }) },
  };
  const vendorData = noCloud['vendor-data'];
  return {
    [CONFIG_DRIVE.metaData]: JSON.stringify(own),
    [CONFIG_DRIVE.userData]: noCloud['user-data'] ?? '',
    ...(vendorData && { [CONFIG_DRIVE.vendorData]: JSON.stringify({ 'cloud-init': unpacked(vendorData) }) }),
    ...(network && { [CONFIG_DRIVE.network]: network }),
  };
}
