// First-boot data, in the guestinfo keys that cloud-init's VMware data source and Ignition read.

import { gzipSync } from 'node:zlib';
import { type VmSpec, vmLayout } from '../../../../guests/vm/spec.ts';
import type { SeedInput } from '../../../../media/seed.ts';
import type { Meaning, Values } from '../../../../schema/field.ts';
import { textAt } from '../../wire/data.ts';
import type { Machine } from '../machine.ts';
import { NOTES_KEY, type Notes, notedList, notedText, SEED_REPORTS } from '../notes.ts';

const PAYLOAD_KEYS = [
  'guestinfo.metadata',
  'guestinfo.userdata',
  'guestinfo.vendordata',
  'guestinfo.ignition.config.data',
] as const;
export const SEED_KEYS: readonly string[] = PAYLOAD_KEYS.flatMap((key) => [key, `${key}.encoding`]);

/** No drive is there; a configuration only needs a slot that no disk is likely to want. */
export const DEFAULT_SEED_SLOT = 'sata119';

/** The guest sets this to `done` or `error`. What a guest sets is gone after it is powered off. */
export const REPORT_KEY = `${NOTES_KEY}.cloud-init`;

// Without a guest's credentials vSphere can run nothing in it, so the guest has to tell. Status 2 means warnings only.
const REPORTER = `#cloud-boothook
#!/bin/sh
report='cloud-init status --wait; case $? in 0|2) ended=done;; *) ended=error;; esac
until vmware-rpctool "info-set ${REPORT_KEY} $ended"; do sleep 5; done'
vmware-rpctool "info-set ${REPORT_KEY} running"
setsid sh -c "$report" </dev/null >/dev/null 2>&1 &
`;

const SETTING_KEYS = [...vmLayout.fieldsAt('vm').keys()].filter(
  (key) => key === 'ignition' || key.startsWith('cloud_init.'),
);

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

/** Every seed key, empty where this seed has no use for it. `secrets` holds what the notes do not. */
export async function seedKeys(
  machine: Machine,
  name: string,
  os: string,
  notes: Notes,
  secrets: Values,
): Promise<Map<string, string>> {
  const keys = emptySeedKeys();
  const put = (key: (typeof PAYLOAD_KEYS)[number], content: string | Uint8Array | undefined): void => {
    if (content === undefined) return;
    // Content that is compressed already would be of no use compressed twice: the data source undoes one layer.
    const isPacked = typeof content !== 'string' && content[0] === 0x1f && content[1] === 0x8b;
    keys.set(key, Buffer.from(isPacked ? content : gzipSync(content)).toString('base64'));
    keys.set(`${key}.encoding`, 'gzip+base64');
  };
  const ignition = notedText(secrets, 'ignition');
  if (ignition) {
    put('guestinfo.ignition.config.data', ignition);
    return keys;
  }
  const { renderSeed } = await import('../../../../media/seed.ts');
  const { files } = renderSeed(seedInput(machine, name, os, notes, secrets));
  const network = files['network-config'];
  const networkLines = network
    ? `network: "${Buffer.from(network).toString('base64')}"\nnetwork.encoding: "base64"\n`
    : '';
  put('guestinfo.metadata', `${files['meta-data']}${networkLines}`);
  put('guestinfo.userdata', files['user-data']);
  put('guestinfo.vendordata', notes[SEED_REPORTS] ? withReporter(files['vendor-data']) : files['vendor-data']);
  return keys;
}

export function emptySeedKeys(): Map<string, string> {
  return new Map(SEED_KEYS.map((key) => [key, '']));
}

function seedInput(machine: Machine, name: string, os: string, notes: Notes, secrets: Values): SeedInput {
  const setting = (key: string): string | undefined => notedText(notes, `cloud_init.${key}`);
  const secret = (key: string): string | undefined => notedText(secrets, `cloud_init.${key}`);
  const nics = [...machine.slots.nics].map(([slot, nic]) => {
    const [ipv4, ipv6] = ['ipv4', 'ipv6'].map((family) => ({
      address: notedText(notes, `nics.${slot}.${family}.address`),
      gateway: notedText(notes, `nics.${slot}.${family}.gateway`),
    }));
    return { slot, mac: textAt(nic, 'macAddress')?.toLowerCase() ?? '', ipv4, ipv6 };
  });
  const cloudInit = {
    user: setting('user'),
    hostname: setting('hostname'),
    dns_domain: setting('dns_domain'),
    ssh_keys: notedList(notes, 'cloud_init.ssh_keys'),
    dns_servers: notedList(notes, 'cloud_init.dns_servers'),
    password: secret('password'),
    user_data: secret('user_data'),
    vendor_data: secret('vendor_data'),
    network_config: secret('network_config'),
  };
  return { instanceId: machine.uuid, name, os, cloudInit, nics };
}

/** cloud-init tells the kind of a `text/plain` part by its first line. */
function withReporter(vendorData: string | Uint8Array | undefined): string {
  if (vendorData === undefined) return REPORTER;
  const part = (type: string, content: string | Uint8Array): string =>
    `--steady-part\nContent-Type: ${type}\nContent-Transfer-Encoding: base64\n\n${Buffer.from(content).toString('base64')}\n`;
  const header = 'Content-Type: multipart/mixed; boundary="steady-part"\nMIME-Version: 1.0\n\n';
  const own = part(typeof vendorData === 'string' ? 'text/plain' : 'application/x-gzip', vendorData);
  return `${header}${part('text/cloud-boothook', REPORTER)}${own}--steady-part--\n`;
}
