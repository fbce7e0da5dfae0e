// Whether a guest would act on a document. One that cloud-init would ignore is mended if its meaning is plain.

import { gunzipSync } from 'node:zlib';
import { plainDocument } from '../../schema/codecs.ts';
import { BadValue, type Values } from '../../schema/field.ts';
import { isObject } from '../../schema/inputs.ts';
import { LARGEST_SEED } from './types.ts';
import { mappingIn, readYaml } from './yaml.ts';

/** cloud-init's, and then Cloudbase-Init's. */
const HEADER =
  /^(#!|#include|#cloud-config|#cloud-boothook|#part-handler|## *template: *jinja|#ps1|rem cmd|<powershell>|<script>)/i;
/** Talos, Kubernetes-style documents, and Ignition, all of which can travel as user-data. */
const OTHER_READER = /^(machine|cluster|apiVersion):|^\s*\{[\s\S]*"ignition"\s*:/m;
const CLOUD_CONFIG_KEY =
  /^(ansible|apk_repos|apt\w*|autoinstall|bootcmd|ca[-_]certs|chef|chpasswd|device_aliases|disable_root|disk_setup|final_message|fqdn|fs_setup|groups|growpart|hostname|keyboard|locale|manage_\w+|merge_how|mounts|ntp|output|package\w+|password|phone_home|power_state|preserve_hostname|puppet|resize_rootfs|resolv_conf|rh_subscription|rsyslog|runcmd|salt_minion|snap|ssh\w*|swap|system_info|timezone|ubuntu_\w+|users?|wireguard|write_files|yum_repos|zypper)$/;

export function isPacked(content: string | Uint8Array): content is Uint8Array {
  return typeof content !== 'string' && content[0] === 0x1f && content[1] === 0x8b;
}

export function unpacked(content: string | Uint8Array): string {
  return Buffer.from(isPacked(content) ? gunzipSync(content, { maxOutputLength: LARGEST_SEED }) : content).toString();
}

export function isMime(text: string): boolean {
  return /^mime-version:/im.test(text.slice(0, 4096)) && /^[\w-]+[: ]/.test(text);
}

function requireYaml(text: string): void {
  const { value = {}, badLine } = readYaml(text);
  if (badLine)
    throw new BadValue(
      `This is not valid YAML at line ${badLine}, so the guest would ignore all of it. Correct that line.`,
    );
  if (value !== null && !isObject(value))
    throw new BadValue('This is no YAML mapping. Write lines of the form "key: value".');
}

function mendText(written: string): string {
  // A header counts only at the very start, and an indented heredoc leaves the same margin on every line.
  const body = written.replace(/^\s*\n/, '').replace(/^---[ \t]*\n\s*(?=#)/, '');
  const margin = /^[ \t]*/.exec(body)?.[0] ?? '';
  const text = body.replace(new RegExp(`^${margin}`, 'gm'), '');
  if (/^#cloud-config(?!-)/i.test(text)) requireYaml(text);
  if (HEADER.test(text) || isMime(text)) return text;
  if (OTHER_READER.test(text)) return written;
  if (Object.keys(mappingIn(text) ?? {}).some((key) => CLOUD_CONFIG_KEY.test(key))) return `#cloud-config\n${text}`;
  if (/^#\s*cloud-config\s*$/im.test(text)) requireYaml(text);
  if (/^[\w.-]+:snippets\/\S+\s*$/.test(text))
    throw new BadValue(
      "This is a snippet's id, not its content. Give the content with file(), or name the snippet in proxmox.config.cicustom.",
    );
  if (/^[^\n]*[./\\][^\n]*\n$/.test(text) && !text.includes(': '))
    throw new BadValue('This looks like the name of a file, not its content. Write file("NAME").');
  throw new BadValue('cloud-init would ignore this. Begin it with "#cloud-config", or with "#!/bin/sh" for a script.');
}

/** User-data or vendor-data as the guest is to get it. Throws BadValue. */
function mendPayload(written: string): string | Uint8Array {
  const text = plainDocument(written);
  // `base64gzip()` and the `cloudinit_config` data source give base64, which NoCloud would not undo.
  const bytes = /^[A-Za-z0-9+/\n]{8,}=*\n$/.test(text.trimStart()) && Buffer.from(text, 'base64');
  if (!bytes) return mendText(text);
  let inner: string;
  try {
    inner = unpacked(bytes);
  } catch {
    throw new BadValue('This is compressed, but cut short or damaged. Give the whole output of base64gzip().');
  }
  if (!isPacked(bytes) && inner.includes('\ufffd')) return mendText(text);
  const mended = mendText(plainDocument(inner));
  return isPacked(bytes) && mended === plainDocument(inner) && !/^\ufeff|\r/.test(inner) ? bytes : mended;
}

/** A document that a guest has already goes on as it is, even if it is of no use. */
export function payloadOf(written: string): string | Uint8Array {
  try {
    return mendPayload(written);
  } catch (error) {
    if (error instanceof BadValue) return plainDocument(written);
    throw error;
  }
}

export function isConfigDriveNetwork(text: string | Uint8Array): boolean {
  return Array.isArray(mappingIn(text)?.links);
}

/** The flaws of the documents among `edited`. */
export function checkDocuments(settings: Values, edited: readonly string[]): { key: string; message: string }[] {
  const checks: Record<string, (text: string) => unknown> = {
    'cloud_init.user_data': mendPayload,
    'cloud_init.vendor_data': mendPayload,
    'cloud_init.meta_data': requireYaml,
    'cloud_init.network_config'(text) {
      requireYaml(text);
      if (settings['cloud_init.format'] === 'configdrive' && !isConfigDriveNetwork(text))
        throw new BadValue(
          'A config drive takes OpenStack\'s network_data.json. Give that, or set format = "nocloud".',
        );
    },
    combustion(text) {
      if (!text.startsWith('#!'))
        throw new BadValue('Combustion runs a script. Give its content, beginning with "#!/bin/bash".');
    },
  };
  return edited.flatMap((key) => {
    try {
      if (settings[key]) checks[key]?.(String(settings[key]));
      return [];
    } catch (error) {
      if (error instanceof BadValue) return { key, message: error.message };
      throw error;
    }
  });
}
