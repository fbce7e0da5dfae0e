// First-boot data, in the guestinfo keys that cloud-init's VMware data source, Ignition and Combustion read. Pure.

import { gunzipSync, gzipSync } from 'node:zlib';
import { isStandIn } from '../../../../guests/secrets.ts';
import { SEED_INPUTS } from '../../../../guests/vm/seed.ts';
import { type VmSpec, vmLayout } from '../../../../guests/vm/spec.ts';
import { type FoundSeed, LARGEST_SEED, type Seed, type SeedPart } from '../../../../media/seed/types.ts';
import type { Meaning, Values } from '../../../../schema/field.ts';
import type { Machine } from '../machine.ts';
import { NOTES_KEY, SEED_HAS_COMBUSTION, SEED_IS_OURS } from '../notes.ts';

const PAYLOAD_KEYS = {
  'meta-data': 'guestinfo.metadata',
  'user-data': 'guestinfo.userdata',
  'vendor-data': 'guestinfo.vendordata',
  'ignition/config.ign': 'guestinfo.ignition.config.data',
} as const;
export const SEED_KEYS: readonly string[] = Object.values(PAYLOAD_KEYS).flatMap((key) => [key, `${key}.encoding`]);
/** Always compressed and in base64, so it has no key for its encoding. */
export const COMBUSTION_KEY = 'guestinfo.combustion.script';
/** What cloud-init leaves of a key that the meta-data has it redact. */
const REDACTED = '---';

/** A slot that no disk is likely to want. */
export const DEFAULT_SEED_SLOT = 'sata119';

/** The guest sets this to `done` or `error`. What a guest sets is gone after it is powered off. */
export const REPORT_KEY = `${NOTES_KEY}.cloud-init`;

// Without a guest's credentials vSphere can run nothing in it, so the guest has to tell. Status 2 means warnings only.
export const REPORTER = `#cloud-boothook
#!/bin/sh
report='cloud-init status --wait; case $? in 0|2) ended=done;; *) ended=error;; esac
until vmware-rpctool "info-set ${REPORT_KEY} $ended"; do sleep 5; done'
vmware-rpctool "info-set ${REPORT_KEY} running"
setsid sh -c "$report" </dev/null >/dev/null 2>&1 &
`;

const SETTING_KEYS = [...vmLayout.fieldsAt('vm').keys()].filter((key) => SEED_INPUTS.includes(key.split('.')[0] ?? ''));

export function isSeedSetting(key: string): boolean {
  return SETTING_KEYS.includes(key);
}

/** Those that the notes may hold. */
export function openSeedSettings(vm: Values): Record<string, Meaning | undefined> {
  return Object.fromEntries(
    SETTING_KEYS.filter((key) => !vmLayout.fieldsAt('vm').get(key)?.secret).map((key) => [key, vm[key]]),
  );
}

export function hasSeedContent({ vm, nics }: VmSpec): boolean {
  const values: Values = vm;
  const hasAddress = Object.values(nics).some((nic) => nic['ipv4.address'] || nic['ipv6.address']);
  return !vm['vsphere.customize.os'] && (hasAddress || SETTING_KEYS.some((key) => String(values[key]) !== ''));
}

/** Whether `vsphere.extra_config` gives this key. The value of one that it does not is hidden. */
export function declaresKey(spec: VmSpec, key: string): boolean {
  const value = spec['vsphere.extra_config'][key]?.value;
  return value !== undefined && !isStandIn(value);
}

/** The keys that hold a seed of Steady's on this VM. */
export function ownSeedKeys({ notes }: Pick<Machine, 'notes'>): readonly string[] {
  return notes?.[SEED_IS_OURS] ? [...SEED_KEYS, ...(notes[SEED_HAS_COMBUSTION] ? [COMBUSTION_KEY] : [])] : [];
}

function packed(content: string | Uint8Array): string {
  // Content that is compressed already would be of no use compressed twice: the data source undoes one layer.
  const isPacked = typeof content !== 'string' && content[0] === 0x1f && content[1] === 0x8b;
  return Buffer.from(isPacked ? content : gzipSync(content)).toString('base64');
}

export function keysFor({ files, ignition, combustion }: Seed): Map<string, string> {
  const keys = new Map<string, string>();
  const put = (file: keyof typeof PAYLOAD_KEYS, content: string | Uint8Array | undefined): void => {
    if (content !== undefined)
      keys.set(PAYLOAD_KEYS[file], packed(content)).set(`${PAYLOAD_KEYS[file]}.encoding`, 'gzip+base64');
  };
  put('ignition/config.ign', ignition);
  if (combustion) keys.set(COMBUSTION_KEY, packed(combustion));
  if (ignition || combustion) return keys;
  const network = files['network-config'];
  const networkLines = network
    ? `network: "${Buffer.from(network).toString('base64')}"\nnetwork.encoding: "base64"\n`
    : '';
  put('meta-data', `${files['meta-data']}${networkLines}`);
  put('user-data', files['user-data']);
  put('vendor-data', files['vendor-data']);
  return keys;
}

/** Undefined for what cannot be decoded. The guest can write these keys too. */
function decoded(text: string, encoding: unknown): Buffer | undefined {
  if (!encoding) return Buffer.from(text);
  const bytes = Buffer.from(text, 'base64');
  try {
    return /^gz/.test(String(encoding)) ? gunzipSync(bytes, { maxOutputLength: LARGEST_SEED }) : bytes;
  } catch {
    return undefined;
  }
}

export async function seedInKeys(machine: Machine): Promise<FoundSeed> {
  const { mappingIn, toYaml } = await import('../../../../media/seed/yaml.ts');
  const { extraConfig } = machine;
  const files: Record<string, string | Uint8Array> = {};
  const withheld: SeedPart[] = [];
  const read = (file: string, part: SeedPart, text: string | undefined, encoding: unknown): void => {
    const content = text && text !== REDACTED ? decoded(text, encoding) : undefined;
    if (content) files[file] = content;
    else if (text) withheld.push(part);
  };
  const parts = ['cloud_init.meta_data', 'cloud_init.user_data', 'cloud_init.vendor_data', 'ignition'] as const;
  Object.entries(PAYLOAD_KEYS).forEach(([file, key], index) => {
    read(file, parts[index] ?? 'ignition', extraConfig.get(key), extraConfig.get(`${key}.encoding`));
  });
  if (ownSeedKeys(machine).includes(COMBUSTION_KEY))
    read('combustion/script', 'combustion', extraConfig.get(COMBUSTION_KEY), 'gzip');

  const { network, 'network.encoding': encoding, ...metaData } = mappingIn(files['meta-data']) ?? {};
  if (network) {
    files['meta-data'] = toYaml(metaData);
    read(
      'network-config',
      'cloud_init.network_config',
      typeof network === 'string' ? network : toYaml(network),
      typeof network === 'string' && encoding,
    );
  }
  return { files, withheld: withheld.length > 0 ? withheld : undefined };
}
