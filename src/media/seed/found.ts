// Takes a seed apart again, and tells what somebody wrote from what Steady made of its settings.

import { type Inputs, inputAt, isObject } from '../../schema/inputs.ts';
import { CONFIG_DRIVE } from './config-drive.ts';
import { readIso } from './iso-reader.ts';
import type { Resolver } from './network-config.ts';
import type { FoundSeed, SeedFiles, SeedPart } from './types.ts';
import { splitParts } from './vendor-data.ts';
import { cloudConfig, mappingIn, toYaml } from './yaml.ts';

const GENERATED_KEY =
  /^(hostname|fqdn|manage_etc_hosts|user|disable_root|password|chpasswd|ssh_authorized_keys|ssh_deletekeys)$/;

export interface FoundParts {
  readonly parts: Partial<Record<Exclude<SeedPart, 'cloud_init.meta_data'>, string | Uint8Array>>;
  readonly metaData: Inputs;
  readonly resolver: Resolver;
}

/** Undefined unless this is a CD that a guest would take for its seed. */
export function seedOnCd(image: Buffer): FoundSeed | undefined {
  const { label = '', files = {} } = readIso(image, /^(cidata|config-2|ignition|combustion)$/i) ?? {};
  if (label === '') return undefined;
  return { files, format: /^config-2$/i.test(label) ? 'configdrive' : 'nocloud' };
}

const textOf = (content: string | Uint8Array | undefined): string => Buffer.from(content ?? '').toString();

/** The settings of a cloud-config that Steady made. */
function generatedIn(content: string | Uint8Array | undefined): Inputs | undefined {
  const config = mappingIn(content);
  const isOurs = config && Object.keys(config).every((key) => GENERATED_KEY.test(key));
  return isOurs && cloudConfig(config) === textOf(content) ? config : undefined;
}

function isGeneratedNetwork(text: string): boolean {
  if (text.startsWith('{"links":[{"id":"eth')) return true;
  return /^version: 2\nethernets:\n {2}eth\d+:\n {4}match:/.test(text) && toYaml(mappingIn(text) ?? {}) === text;
}

/** Every mapping within a document, whichever version of the format it has. */
export function mappingsWithin(value: unknown): Inputs[] {
  const inner = typeof value === 'object' && value !== null ? Object.values(value).flatMap(mappingsWithin) : [];
  return isObject(value) ? [value, ...inner] : inner;
}

function resolverIn(network: string): Resolver {
  const all = mappingsWithin(mappingIn(network));
  const collect = (pick: (each: Inputs) => unknown[]): string[] => [
    ...new Set(
      all
        .flatMap(pick)
        .flat()
        .filter((item) => typeof item === 'string'),
    ),
  ];
  const isServer = ({ type }: Inputs): boolean => type === 'nameserver' || type === 'dns';
  return {
    addresses: collect((each) => [
      inputAt(each, ['nameservers', 'addresses']),
      each.dns_nameservers,
      isServer(each) && each.address,
    ]),
    search: collect((each) => [
      inputAt(each, ['nameservers', 'search']),
      each.dns_search,
      isServer(each) && each.search,
    ]),
  };
}

function asNoCloud(files: SeedFiles): { files: Partial<SeedFiles>; metaData: Inputs; password?: unknown } {
  if (!files[CONFIG_DRIVE.metaData]) return { files, metaData: mappingIn(files['meta-data']) ?? {} };
  const {
    uuid,
    hostname,
    public_keys: keys,
    admin_pass: password,
    meta,
    ...rest
  } = mappingIn(files[CONFIG_DRIVE.metaData]) ?? {};
  const vendorData = mappingIn(files[CONFIG_DRIVE.vendorData])?.['cloud-init'];
  return {
    files: {
      'user-data': files[CONFIG_DRIVE.userData],
      'vendor-data': typeof vendorData === 'string' ? vendorData : undefined,
      'network-config': files[CONFIG_DRIVE.network],
    },
    metaData: {
      ...rest,
      meta: Object.keys(meta ?? {}).length > 0 ? meta : undefined,
      'instance-id': uuid,
      'local-hostname': hostname,
      'public-keys': Object.values(keys ?? {}),
    },
    password,
  };
}

export function partsOf(found: FoundSeed): FoundParts {
  const { files, metaData, password: apart } = asNoCloud(found.files);
  const [userData, network] = [files['user-data'], textOf(files['network-config'])];
  const vendorParts = splitParts(files['vendor-data']);
  const generated = [userData, ...vendorParts].map(generatedIn).filter((config) => config !== undefined);
  const passwords = generated.flatMap((config) => [config.password, inputAt(config, ['user', 'hashed_passwd'])]);
  const isOwnHook = (part: string | Uint8Array): boolean =>
    /^#cloud-boothook\n.*guestinfo\.steady\./s.test(textOf(part));
  const isIgnition = textOf(userData).trimStart().startsWith('{') && mappingIn(userData)?.ignition !== undefined;
  return {
    parts: {
      'cloud_init.password': [...passwords, apart, found.password].find((each) => typeof each === 'string'),
      'cloud_init.user_data': generatedIn(userData) ? undefined : userData,
      'cloud_init.vendor_data': vendorParts.find((part) => !generatedIn(part) && !isOwnHook(part)),
      'cloud_init.network_config': isGeneratedNetwork(network) ? undefined : network,
      ignition: found.files['ignition/config.ign'] ?? (isIgnition ? userData : undefined),
      combustion: found.files['combustion/script'],
    },
    metaData,
    resolver: resolverIn(network),
  };
}
