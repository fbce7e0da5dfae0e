// EFI variables. libvirt names their file after the VM, so a rename would lose them, and a new VM of the old name would
// inherit them. Steady names the file after the UUID.

import { posix } from 'node:path';
import { child, element, ensureChild, serializeXml, setAttributes, setText, text } from '../../shared/xml.ts';
import { ARCHITECTURE, type Host } from '../host.ts';
import { withFile, withPoolAt } from '../volumes/files.ts';
import { createVolume, deleteVolume, diskFormat } from '../volumes/pools.ts';
import { LibvirtError } from '../wire/errors.ts';
import { Definition } from './domain/definition.ts';
import { hasSecureBoot, isEfi, writeFirmware } from './fields/boot.ts';

const PROBE_NAME = 'steady-firmware-probe';
const VARIABLES_FILE = /_VARS\.\w+$/;

export function isVariablesFile(path: string): boolean {
  return VARIABLES_FILE.test(path);
}

/**
 * The file that libvirt would choose for a VM of this name. The folder and format depend on the host, and show only
 * in the command line that it would run. This writes nothing, and fails if the firmware is not installed.
 */
export async function defaultVariablesPath({ client }: Host, name: string, secureBoot: boolean): Promise<string> {
  const os = element('os', {}, element('type', { arch: ARCHITECTURE, machine: 'q35' }, 'hvm'));
  const memory = element('memory', { unit: 'MiB' }, 128);
  const probe = new Definition(
    serializeXml(element('domain', { type: 'qemu' }, element('name', {}, PROBE_NAME), memory, os)),
  );
  writeFirmware(probe, { firmware: 'efi', secure_boot: secureBoot });
  const command = await client
    .call('connectDomainXmlToNative', { format: 'qemu-argv', xml: probe.serialize() })
    .catch((error) => {
      if (!(error instanceof LibvirtError)) throw error;
      const kind = secureBoot ? 'EFI firmware with secure boot and enrolled keys' : 'EFI firmware';
      throw new LibvirtError(error.code, `the host offers no ${kind}. Install its OVMF package. (${error.message})`);
    });
  const [, folder, suffix] = new RegExp(`"filename":"([^"]*)/${PROBE_NAME}(_VARS\\.\\w+)"`).exec(command) ?? [];
  if (!folder) throw new Error('libvirt did not say where it keeps EFI variables.');
  return `${folder}/${name}${suffix}`;
}

/** Enrolling keys takes a fresh file, so each mode has its own. */
export async function ownVariablesPath(host: Host, uuid: string, secureBoot: boolean): Promise<string> {
  return defaultVariablesPath(host, `${uuid}${secureBoot ? '-secure' : ''}`, secureBoot);
}

export function statedVariablesPath({ root }: Definition): string | undefined {
  const nvram = child(root, 'os', 'nvram');
  return text(nvram)?.trim() || child(nvram, 'source')?.attributes.file;
}

/** Undefined for a VM without EFI variables. The file need not exist yet. */
export async function variablesPath(host: Host, domain: Definition): Promise<string | undefined> {
  if (!isEfi(domain) || child(domain.root, 'os', 'loader')?.attributes.stateless === 'yes') return undefined;
  return statedVariablesPath(domain) ?? defaultVariablesPath(host, domain.name, hasSecureBoot(domain));
}

export function setVariablesPath({ root }: Definition, path: string): void {
  const nvram = ensureChild(root, 'os', 'nvram');
  setText(nvram, path);
  setAttributes(nvram, { type: undefined, format: path.endsWith('.qcow2') ? 'qcow2' : nvram.attributes.format });
}

/** Copies a VM's variables to a file for `uuid`, and returns its path. A VM that never started has none to copy. */
export async function copyVariables(host: Host, from: string, uuid: string, secureBoot: boolean): Promise<string> {
  const to = (await ownVariablesPath(host, uuid, secureBoot)).replace(
    /\.\w+$/,
    from.endsWith('.qcow2') ? '.qcow2' : '.fd',
  );
  // A VM that is named after its UUID has this file already.
  if (to === from) return to;
  await withFile(host, from, async (source) => {
    if (!source) return;
    // Left by an attempt that failed later on. No definition refers to it.
    await withFile(host, to, async (stale) => stale && deleteVolume(host.client, stale.ref));
    const copy = { name: posix.basename(to), capacity: source.capacity, format: diskFormat(source), source };
    await withPoolAt(host, to, (pool) => createVolume(host.client, pool, copy));
  });
  return to;
}
