// What a guest reads at first boot. Everything here is pure: equal settings give equal bytes.

import { createHash } from 'node:crypto';
import { encrypt } from 'unixcrypt';
import { stringify } from 'yaml';
import { plainDocument } from '../schema/codecs.ts';
import { buildIso } from './iso.ts';
import { networkConfig, type Resolver, type SeedNic } from './network-config.ts';

export interface CloudInitSettings {
  readonly user?: string | null;
  readonly password?: string | null;
  /** One key each, as the field's codec gives them. */
  readonly ssh_keys?: readonly string[] | null;
  readonly hostname?: string | null;
  readonly dns_servers?: readonly string[] | null;
  readonly dns_domain?: string | null;
  readonly user_data?: string | null;
  readonly vendor_data?: string | null;
  readonly network_config?: string | null;
}

export interface SeedInput {
  /** The VM's UUID. */
  readonly instanceId: string;
  /** The VM's name, which is the default host name. */
  readonly name: string;
  /** Windows cannot take a password's hash. */
  readonly os?: string | null;
  readonly cloudInit?: CloudInitSettings | null;
  readonly ignition?: string | null;
  readonly nics: readonly SeedNic[];
}

export interface Seed {
  readonly label: string;
  readonly files: Readonly<Record<string, string | Uint8Array>>;
  /** Changes when the content does, and only then. */
  readonly digest: string;
}

const CRYPT_HASH = /^\$(1|2[aby]|5|6|7|y|gy)\$[^\s:]+\$[^\s:]+$/;
/** cloud-init takes any other hash under `password` for the password itself. */
const HASH_KNOWN_TO_CLOUD_INIT = /^\$(1|2a|2y|5|6)\$/;

export function renderSeed(input: SeedInput): Seed {
  const settings = input.cloudInit ?? {};
  const hostname = settings.hostname?.trim() || hostnameFor(input.name);
  const keys = settings.ssh_keys ?? [];
  const account = accountConfig(input, keys);
  const rawUserData = input.ignition || settings.user_data;

  const files: Record<string, string | Uint8Array> = {
    'user-data': rawUserData ? payload(rawUserData) : cloudConfig({ ...hostConfig(hostname, settings), ...account }),
  };
  // Raw user data may be a script or not meant for cloud-init at all, so the account travels beside it.
  const accountIsApart = Boolean(rawUserData) && Boolean(settings.user || settings.password);
  if (settings.vendor_data && accountIsApart) {
    throw new Error('cloud_init: user and password cannot go with both user_data and vendor_data. Move them into one.');
  }
  if (settings.vendor_data) files['vendor-data'] = payload(settings.vendor_data);
  else if (accountIsApart) files['vendor-data'] = cloudConfig(account);

  const network = networkConfig(input.nics, resolverOf(settings));
  if (settings.network_config) files['network-config'] = plainDocument(settings.network_config);
  else if (network) files['network-config'] = toYaml(network);

  const metaData = { 'local-hostname': hostname, 'public-keys': rawUserData && keys.length > 0 ? keys : undefined };
  const digest = sha256(JSON.stringify([input.instanceId, metaData, files])).slice(0, 16);
  // cloud-init applies users and addresses once per instance id, so an edit takes effect only under a new one.
  files['meta-data'] = toYaml({ 'instance-id': `${input.instanceId}-${digest}`, ...metaData });
  return { label: 'cidata', files, digest };
}

export function seedIso(seed: Seed): Buffer {
  return buildIso(seed.label, seed.files);
}

/** VM names may hold what host names may not. */
function hostnameFor(name: string): string {
  const labels = name.split('.').map((label) =>
    label
      .replace(/[^A-Za-z0-9-]+/g, '-')
      .slice(0, 63)
      .replace(/^-+|-+$/g, ''),
  );
  return labels.filter(Boolean).join('.') || 'vm';
}

function hostConfig(hostname: string, settings: CloudInitSettings): object {
  const [short] = hostname.split('.');
  const [domain] = resolverOf(settings)?.search ?? [];
  const fqdn = hostname.includes('.') ? hostname : domain && `${hostname}.${domain}`;
  return { hostname: short, fqdn, manage_etc_hosts: 'localhost' };
}

function accountConfig(input: SeedInput, keys: readonly string[]): object {
  const name = input.cloudInit?.user?.trim() || undefined;
  const password = storedPassword(input);
  const newerHash = password && CRYPT_HASH.test(password) && !HASH_KNOWN_TO_CLOUD_INIT.test(password);
  return {
    // Renames the image's default user, which keeps that user's shell, groups and sudo rule.
    user: newerHash ? { name, hashed_passwd: password, lock_passwd: false } : name && { name },
    disable_root: name === 'root' ? false : undefined,
    password: newerHash ? undefined : password,
    chpasswd: password && { expire: false },
    ssh_authorized_keys: keys.length > 0 ? keys : undefined,
  };
}

/** Hashed, since whoever can read the storage can read the seed. */
function storedPassword({ cloudInit, instanceId, os }: SeedInput): string | undefined {
  const password = plainDocument(cloudInit?.password ?? '').slice(0, -1);
  if (password === '') return undefined;
  if (os === 'windows' || CRYPT_HASH.test(password)) return password;
  return encrypt(password, `$6$${sha256(instanceId).slice(0, 16)}`);
}

function resolverOf(settings: CloudInitSettings): Resolver | undefined {
  const addresses = settings.dns_servers?.length ? settings.dns_servers : undefined;
  const search = settings.dns_domain?.match(/[^\s,]+/g) ?? undefined;
  return addresses || search ? { addresses, search } : undefined;
}

/** `base64gzip()` and the `cloudinit_config` data source give base64, which NoCloud would not undo. */
function payload(text: string): string | Uint8Array {
  return /^H4sI[A-Za-z0-9+/=\s]+$/.test(text.trim()) ? Buffer.from(text, 'base64') : plainDocument(text);
}

function cloudConfig(config: object): string {
  return `#cloud-config\n${toYaml(config)}`;
}

/** Quotes every string: to cloud-init's YAML 1.1, a bare `no` is false and a MAC of digits is a number. */
function toYaml(value: object): string {
  const text = stringify(value, {
    defaultStringType: 'QUOTE_DOUBLE',
    defaultKeyType: 'PLAIN',
    doubleQuotedAsJSON: true,
    aliasDuplicateObjects: false,
    lineWidth: 0,
  });
  // Even inside quotes, YAML 1.1 refuses these or reads them as line breaks.
  return text.replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

function sha256(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}
