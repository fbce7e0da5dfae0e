import { parse } from 'yaml';

/** How cloud-init configures one interface. */
export interface InterfacePlan {
  mac: string | undefined;
  name: string | undefined;
  /** In CIDR form. */
  addresses: string[];
  dhcp4: boolean;
  dhcp6: boolean;
}

/** What a guest's cloud-init makes of its seed. */
export interface FirstBoot {
  hostname: string | undefined;
  /** Undefined where the seed has no network configuration. */
  interfaces: InterfacePlan[] | undefined;
  errors: string[];
}

const CONFIG_DRIVE = 'openstack/latest/';

type Fields = Record<string, unknown>;

const fields = (value: unknown): Fields => (typeof value === 'object' && value !== null ? (value as Fields) : {});
const items = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
const word = (value: unknown): string | undefined => (typeof value === 'string' ? value : undefined);

export function readFirstBoot(seed: Record<string, string>): FirstBoot {
  const errors: string[] = [];
  const read = (file: string): Fields => {
    try {
      return fields(parse(seed[file] ?? '', { uniqueKeys: false, logLevel: 'error' }));
    } catch {
      errors.push(`Failed loading yaml blob in ${file}`);
      return {};
    }
  };
  const user = seed['user-data']?.startsWith('#cloud-config') ? read('user-data') : {};
  const document = read('network-config');
  const network = fields(document.network ?? document);
  const interfaces = [
    ...items(network.config).flatMap(fromVersion1),
    ...Object.entries(fields(network.ethernets)).map(fromVersion2),
  ];
  const drive = read(`${CONFIG_DRIVE}meta_data.json`);
  const driveNetwork = read(`${CONFIG_DRIVE}network_data.json`);
  const hasNetwork = Object.keys({ ...document, ...driveNetwork }).length > 0;
  return {
    hostname: word(user.hostname) ?? word(read('meta-data')['local-hostname']) ?? word(drive.hostname),
    interfaces: hasNetwork ? [...interfaces, ...fromConfigDrive(driveNetwork)] : undefined,
    errors,
  };
}

function fromConfigDrive({ links, networks }: Fields): InterfacePlan[] {
  return items(links).flatMap((link) => {
    const { id, ethernet_mac_address: mac } = fields(link);
    const own = items(networks)
      .map(fields)
      .filter((network) => network.link === id);
    const subnets = own.map(({ type, ip_address: address, netmask }) => ({
      type: type === 'ipv4_dhcp' ? 'dhcp4' : type,
      address,
      netmask,
    }));
    return fromVersion1({ type: 'physical', mac_address: mac, subnets });
  });
}

function fromVersion1(entry: unknown): InterfacePlan[] {
  const { type, name, mac_address: mac, subnets } = fields(entry);
  if (type !== 'physical') return [];
  const all = items(subnets).map(fields);
  const has = (pattern: RegExp): boolean => all.some((subnet) => pattern.test(String(subnet.type)));
  const addresses = all.flatMap(({ address, netmask }) => {
    const host = word(address);
    if (!host) return [];
    const groups = (word(netmask) ?? '255.255.255.0').split(/[.:]/);
    const bits = groups.map((group) => Number.parseInt(group, host.includes(':') ? 16 : 10).toString(2));
    return host.includes('/') ? host : `${host}/${bits.join('').replaceAll('0', '').length}`;
  });
  return [
    {
      mac: word(mac)?.toLowerCase(),
      name: word(name),
      addresses,
      dhcp4: has(/^dhcp4?$/),
      dhcp6: has(/^(dhcp6|ipv6_)/),
    },
  ];
}

function fromVersion2([name, entry]: [string, unknown]): InterfacePlan {
  const { match, addresses, dhcp4, dhcp6 } = fields(entry);
  return {
    mac: word(fields(match).macaddress)?.toLowerCase(),
    name,
    addresses: items(addresses).flatMap((address) => word(address) ?? []),
    dhcp4: dhcp4 === true || dhcp4 === 'yes',
    dhcp6: dhcp6 === true || dhcp6 === 'yes',
  };
}
