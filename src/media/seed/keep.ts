// What goes into the next seed: what the configuration gives, and every part of the present one that it does not mention.

import type { Values } from '../../schema/field.ts';
import type { Inputs } from '../../schema/inputs.ts';
import type { Problem } from '../../schema/problem.ts';
import { isConfigDriveNetwork, payloadOf } from './documents.ts';
import { type FoundParts, mappingsWithin, partsOf } from './found.ts';
import { configuredNics, type Resolver, seedNics } from './network-config.ts';
import { type FoundSeed, SEED_PARTS, type SeedFormat, type SeedPart, type SeedRequest } from './types.ts';
import { mappingIn } from './yaml.ts';

export interface SeedContent extends Omit<FoundParts, 'resolver'> {
  readonly resolver: Resolver | undefined;
  readonly format: SeedFormat;
  /** For a seed that stays the same. */
  readonly instanceId?: unknown;
  readonly token?: string | undefined;
}

export const CRYPT_HASH = /^\$(1|2[aby]|5|6|7|y|gy)\$[^\s:]+\$[^\s:]+$/;

const NETWORK = 'cloud_init.network_config';
const META_DATA = 'cloud_init.meta_data';
const PASSWORD = 'cloud_init.password';

export function listAt(settings: Values, key: string): readonly string[] {
  const value = settings[key];
  return typeof value === 'object' ? value : (String(value ?? '').match(/\S+/g) ?? []);
}

/** VM names may hold what host names may not. */
export function hostnameOf(settings: Values): string {
  const labels = String(settings.name)
    .split('.')
    .map((label) =>
      label
        .replace(/[^A-Za-z0-9-]+/g, '-')
        .slice(0, 63)
        .replace(/^-+|-+$/g, ''),
    );
  return String(settings['cloud_init.hostname'] ?? '') || labels.filter(Boolean).join('.') || 'vm';
}

function mentions({ declared, declaredBefore }: SeedRequest, ...keys: string[]): boolean {
  return [...declared, ...declaredBefore].some((each) =>
    keys.some((key) => each === key || each.startsWith(`${key}.`)),
  );
}

function hasAddresses({ nics }: SeedRequest): boolean {
  return Object.values(nics).some((nic) => nic['ipv4.address'] || nic['ipv6.address']);
}

function readdresses(request: SeedRequest): boolean {
  return request.isNew ? hasAddresses(request) : request.readdresses;
}

/** A seed is for cloud-init or for Ignition and Combustion, so declaring the one leaves nothing of the other. */
function isKept(request: SeedRequest, part: SeedPart): boolean {
  if (request.sealed.includes(part)) return true;
  const rivals = part.startsWith('cloud_init') ? ['ignition', 'combustion'] : ['cloud_init'];
  return !mentions(request, part, ...rivals) && !(part === NETWORK && readdresses(request));
}

function keptMetaData(request: SeedRequest, found: Inputs): Inputs {
  const { settings, former, isNew } = request;
  const {
    'instance-id': _id,
    instance_id: _spelt,
    'local-hostname': local,
    hostname,
    'public-keys': keys,
    ...rest
  } = found;
  const isRenamed = isNew || hostnameOf(settings) !== hostnameOf(former);
  const keepsName = request.sealed.includes(META_DATA) || !isRenamed;
  const formerKeys = listAt(former, 'cloud_init.ssh_keys');
  return {
    ...rest,
    ...(keepsName && { hostname, 'local-hostname': local === hostnameOf(former) ? undefined : local }),
    'public-keys': Array.isArray(keys) ? keys.filter((key) => !formerKeys.includes(key)) : keys,
  };
}

function resolverOf(request: SeedRequest, found: Resolver): Resolver | undefined {
  const listOf = (key: string, kept: readonly string[] = []): readonly string[] | undefined =>
    [listAt(request.settings, key), mentions(request, key, NETWORK) ? [] : kept].find((list) => list.length > 0);
  const [addresses, search] = [
    listOf('cloud_init.dns_servers', found.addresses),
    listOf('cloud_init.dns_domain', found.search),
  ];
  return addresses || search ? { addresses, search } : undefined;
}

/** Whether the NICs' addresses say less than the network configuration whose place they take. */
function saysMore(network: string | Uint8Array, request: SeedRequest): boolean {
  const all = mappingsWithin(mappingIn(network));
  const types = all.map(({ type }) => String(type));
  const cards =
    all.flatMap(({ ethernets }) => Object.keys(ethernets ?? {})).length +
    types.filter((type) => /^phy/.test(type)).length;
  const isLayered =
    all.some((each) => each.bonds ?? each.vlans ?? each.bridges) ||
    types.some((type) => /^(bond|vlan|bridge)$/.test(type));
  const isStatic = /\/\d+|static|ip_address/.test(Buffer.from(network).toString());
  return (
    isLayered || cards > configuredNics(seedNics(request.nics, {}), {}).length || (isStatic && !hasAddresses(request))
  );
}

function lossesOf(request: SeedRequest, found: FoundSeed | undefined, { parts }: FoundParts): Problem[] {
  const { sealed, settings, former } = request;
  const isHash = CRYPT_HASH.test(String(parts[PASSWORD] ?? ''));
  const changesSides = (settings.os === 'windows') !== (former.os === 'windows');
  const staysWithPlatform = request.isByPlatform && found?.isByPlatform;
  const withheld: readonly SeedPart[] = typeof found?.withheld === 'object' ? found.withheld : [];
  const isAtHand = (part: SeedPart): boolean => {
    if (part === PASSWORD && changesSides && (isHash || staysWithPlatform)) return false;
    return Boolean(staysWithPlatform || (part === META_DATA ? found && !found.withheld : parts[part]?.length));
  };
  const problems = SEED_PARTS.flatMap((part): Problem[] => {
    if (sealed.includes(part)) {
      const message =
        'This edit needs a new seed, and Steady cannot read this secret back from the old one. Change secrets_version, and give the value that the VM should have.';
      return isAtHand(part) ? [] : [{ path: `${part}_wo`.split('.'), message }];
    }
    const message = `The seed has ${part}, which the platform does not let Steady read, so a new seed would lose it. Give it here, or write "" to drop it.`;
    return withheld.includes(part) && isKept(request, part) && !staysWithPlatform
      ? [{ path: part.split('.'), message }]
      : [];
  });

  const isAccountedFor =
    mentions(request, ...SEED_PARTS.filter((part) => part !== PASSWORD)) ||
    request.declaredBefore.includes('cloud_init.hostname');
  if (found?.withheld === 'unknown' && !isAccountedFor) {
    const message =
      'The seed is a CD that the platform does not let Steady read, so a new one would lose any user_data or vendor_data on it. Give those here, or write vendor_data = "" to drop them.';
    problems.push({ path: ['cloud_init'], message });
  }
  const network = parts[NETWORK];
  if (network && !request.isNew && !mentions(request, NETWORK) && readdresses(request) && saysMore(network, request)) {
    const message =
      'The seed has a network configuration that says more than the addresses in nics, which would replace it. Give every NIC its address, give all of it here, or write "" to drop it.';
    problems.push({ path: NETWORK.split('.'), message });
  }
  return problems;
}

function formatOf(
  request: SeedRequest,
  found: FoundSeed | undefined,
  network: string | Uint8Array | undefined,
): SeedFormat {
  const { 'cloud_init.format': declared, os } = request.settings;
  if (declared === 'nocloud' || declared === 'configdrive') return declared;
  if (network?.length) return isConfigDriveNetwork(network) ? 'configdrive' : 'nocloud';
  return (
    (mentions(request, 'cloud_init.format') ? undefined : found?.format) ??
    (os === 'windows' ? 'configdrive' : 'nocloud')
  );
}

export function keepParts(
  request: SeedRequest,
  found: FoundSeed | undefined,
): { content: SeedContent; problems: Problem[] } {
  const present = partsOf(found ?? { files: {} });
  const given = (part: SeedPart): string => String(request.settings[part] ?? '');
  const entries = SEED_PARTS.flatMap((part) => {
    if (part === META_DATA) return [];
    if (isKept(request, part)) return [[part, present.parts[part]]];
    return [[part, given(part) && /(user|vendor)_data$/.test(part) ? payloadOf(given(part)) : given(part)]];
  });
  const parts: FoundParts['parts'] = Object.fromEntries(entries.filter(([, value]) => value?.length));
  const content = {
    parts,
    metaData: isKept(request, META_DATA)
      ? keptMetaData(request, present.metaData)
      : (mappingIn(given(META_DATA)) ?? {}),
    resolver: resolverOf(request, present.resolver),
    format: formatOf(request, found, parts[NETWORK]),
    ...(request.isSame && { instanceId: present.metaData['instance-id'], token: found?.token }),
  };
  return { content, problems: lossesOf(request, found, present) };
}
