// From a seed's content to its files.

import { createHash, randomBytes } from 'node:crypto';
import { encrypt } from 'unixcrypt';
import { plainDocument } from '../../schema/codecs.ts';
import type { Values } from '../../schema/field.ts';
import { withoutNulls } from '../../schema/inputs.ts';
import { configDriveFiles, networkData } from './config-drive.ts';
import { buildIso } from './iso.ts';
import { CRYPT_HASH, hostnameOf, listAt, type SeedContent } from './keep.ts';
import { networkConfig, seedNics } from './network-config.ts';
import { SEED_PARTS, type Seed, type SeedFiles, type SeedIdentity, type SeedRequest } from './types.ts';
import { joinParts } from './vendor-data.ts';
import { cloudConfig, toYaml } from './yaml.ts';

/** cloud-init takes any other hash under `password` for the password itself. */
const HASH_KNOWN_TO_CLOUD_INIT = /^\$(1|2a|2y|5|6)\$/;

const textOf = (part: string | Uint8Array | undefined): string | undefined => part && Buffer.from(part).toString();

export function buildSeed(request: SeedRequest, content: SeedContent, guest: SeedIdentity): Seed {
  const { settings } = request;
  const { parts, resolver, format } = content;
  const token = content.token ?? randomBytes(8).toString('hex');
  const [ignition, combustion] = [textOf(parts.ignition), textOf(parts.combustion)];
  const rawUserData = ignition ?? parts['cloud_init.user_data'];

  const {
    'instance-id': givenId,
    'local-hostname': givenName,
    'public-keys': givenKeys,
    ...extras
  } = withoutNulls(content.metaData);
  const hostname = String(settings['cloud_init.hostname'] || givenName || hostnameOf(settings));
  const keys = listAt(settings, 'cloud_init.ssh_keys');
  const othersKeys = typeof givenKeys === 'string' ? [givenKeys] : Object.values(givenKeys ?? {});
  const publicKeys = [...new Set([...othersKeys, ...(rawUserData ? keys : [])])];
  const metaData = {
    // cloud-init acts once for each id that it ever sees, so even a return to earlier settings needs a new one.
    'instance-id': content.instanceId ?? `${givenId ?? guest.uuid}-${token}`,
    'local-hostname': hostname,
    'public-keys': publicKeys.length > 0 ? publicKeys : undefined,
    ...extras,
  };

  const user = String(settings['cloud_init.user'] ?? '');
  const password = storedPassword(textOf(parts['cloud_init.password']) ?? '', settings, guest.uuid);
  const account = accountConfig(user, password, keys);
  // Raw user data may be a script or not meant for cloud-init at all, so the account travels beside it.
  const own = {
    ...(rawUserData && (user || password) && account),
    ...(request.keepsHostKeys && { ssh_deletekeys: false }),
  };
  const vendorParts = [
    guest.boothook,
    Object.keys(own).length > 0 ? cloudConfig(own) : undefined,
    parts['cloud_init.vendor_data'],
  ];
  const vendorData = joinParts(vendorParts.filter((part) => part !== undefined));

  const nics = seedNics(request.nics, guest.macs).filter(({ mac }) => mac);
  const rawNetwork = fittingNetwork(request, textOf(parts['cloud_init.network_config']), guest);
  const network = (format === 'nocloud' && rawNetwork) || networkConfig(nics, resolver);
  const files: SeedFiles = {
    'meta-data': toYaml(metaData),
    'user-data': rawUserData ?? cloudConfig({ ...hostConfig(hostname, resolver?.search?.[0]), ...account }),
    ...(vendorData && { 'vendor-data': vendorData }),
    ...(network && { 'network-config': network }),
  };

  const iso = (): Buffer => {
    if (combustion) {
      const both = { 'combustion/script': combustion, ...(ignition && { 'ignition/config.ign': ignition }) };
      return buildIso(ignition ? 'ignition' : 'combustion', both);
    }
    if (ignition || format === 'nocloud') return buildIso('cidata', files);
    // cloud-init gives the meta-data's password to nobody, and Windows can do nothing with a hash.
    const login = {
      user,
      password: settings.os === 'windows' ? password : '',
      keys: [...new Set([...othersKeys, ...keys])],
    };
    return buildIso('config-2', configDriveFiles(files, metaData, login, rawNetwork ?? networkData(nics, resolver)));
  };
  const hasMetaData = Boolean(givenId ?? givenName) || othersKeys.length + Object.keys(extras).length > 0;
  const held = SEED_PARTS.filter((part) => (part === 'cloud_init.meta_data' ? hasMetaData : parts[part]));
  return { token, format, parts: held, files, ignition, combustion, iso };
}

/** One that a clone inherits is of no use if it names its source's NICs. */
function fittingNetwork(
  { isNew, declared }: SeedRequest,
  network: string | undefined,
  { macs }: SeedIdentity,
): string | undefined {
  if (!isNew || declared.includes('cloud_init.network_config')) return network;
  const named = network?.toLowerCase().match(/(?<![\w:])([0-9a-f]{2}:){5}[0-9a-f]{2}(?![\w:])/g) ?? [];
  return named.every((mac) => Object.values(macs).includes(mac)) ? network : undefined;
}

function hostConfig(hostname: string, domain: string | undefined): object {
  const fqdn = hostname.includes('.') ? hostname : domain && `${hostname}.${domain}`;
  return { hostname: hostname.split('.')[0], fqdn, manage_etc_hosts: 'localhost' };
}

function accountConfig(user: string, password: string, keys: readonly string[]): object {
  const name = user || undefined;
  const isNewerHash = CRYPT_HASH.test(password) && !HASH_KNOWN_TO_CLOUD_INIT.test(password);
  return {
    // Renames the image's default user, which keeps that user's shell, groups and sudo rule.
    user: isNewerHash ? { name, hashed_passwd: password, lock_passwd: false } : name && { name },
    disable_root: name === 'root' ? false : undefined,
    password: isNewerHash ? undefined : password || undefined,
    chpasswd: password ? { expire: false } : undefined,
    ssh_authorized_keys: keys.length > 0 ? keys : undefined,
  };
}

/** Hashed, since whoever can read the storage can read the seed. */
function storedPassword(given: string, { os }: Values, uuid: string): string {
  const password = plainDocument(given).slice(0, -1);
  if (password === '' || os === 'windows' || CRYPT_HASH.test(password)) return password;
  return encrypt(password, `$6$${createHash('sha256').update(uuid).digest('hex').slice(0, 16)}`);
}
