// The container's own settings.

import type { ContainerSpec } from '../../../../guests/container/spec.ts';
import { canonicalIp } from '../../../../schema/addresses.ts';
import { plainProse } from '../../../../schema/codecs.ts';
import type { Meaning } from '../../../../schema/field.ts';
import { MiB } from '../../../../schema/units.ts';
import { listOf } from '../../../shared/rows.ts';
import { notesIn } from '../../cluster/container-identity.ts';
import { LONGEST_DESCRIPTION } from '../../cluster/unfinished.ts';
import type { GuestSource } from '../../guest/fields.ts';
import { checkName, checkWholeMiB, commonRules } from '../../guest/fields.ts';
import type { Access } from '../../guest/privileges.ts';
import type { Properties } from '../../properties.ts';
import type { ContainerFieldRules, ContainerRule } from './types.ts';

type Rule<T extends Meaning> = ContainerRule<T, GuestSource, Properties> & Access;

// The mark takes the rest.
const LONGEST_NOTES = LONGEST_DESCRIPTION - 512;

function textKey<T extends string>(key: string, impact: 'live' | 'restart', fallback = ''): Rule<T> {
  return {
    keys: [key],
    needs: ['VM.Config.Options'],
    read: ({ config }) => config.text(key, fallback) as T,
    write: (config, value) => config.put(key, value || undefined),
    impact,
  };
}

function mebibytes(key: string, fallback: number): Rule<number> {
  return {
    keys: [key],
    needs: ['VM.Config.Memory'],
    read: ({ config }) => config.number(key, fallback) * MiB,
    write: (config, bytes) => config.put(key, bytes / MiB),
    check: checkWholeMiB,
    impact: 'live',
  };
}

function cpuCount(key: string): Rule<number> {
  return {
    keys: [key],
    needs: ['VM.Config.CPU'],
    read: ({ config }) => config.number(key),
    write: (config, count) => config.put(key, count || undefined),
    impact: 'live',
  };
}

/** Proxmox compares each flag's spelling with the last, and only root may change most. So only this one is touched. */
function feature(name: string): Rule<boolean> {
  return {
    keys: ['features'],
    needs: ['VM.Allocate'],
    read: ({ config }) => config.inner('features', '').flag(name),
    write: (config, isOn) => config.edit('features', '', (features) => features.put(name, isOn, false)),
    impact: 'restart',
  };
}

export const settingRules = {
  ...commonRules,
  image: 'at creation',
  ssh_keys: 'at creation',
  password: 'at creation',
  name: {
    ...textKey('hostname', 'live'),
    needs: ['VM.Config.Network'],
    read: ({ config, id }) => config.text('hostname', `CT${id}`),
    check: checkName,
  },
  description: {
    keys: ['description'],
    needs: ['VM.Config.Options'],
    read: ({ config }) => plainProse(notesIn(config)),
    write: null,
    check: (text) =>
      Buffer.byteLength(text) > LONGEST_NOTES
        ? `A container holds up to ${LONGEST_NOTES} bytes. Shorten it.`
        : undefined,
    impact: 'live',
  },
  host: { keys: [], needs: ['VM.Migrate'], read: ({ node }) => node, write: null, impact: 'offline' },
  privileged: {
    keys: ['unprivileged'],
    needs: [],
    read: ({ config }) => !config.flag('unprivileged'),
    write: null,
    impact: 'fixed',
  },
  cpus: cpuCount('cores'),
  memory: mebibytes('memory', 512),
  swap: mebibytes('swap', 0),
  'features.nesting': feature('nesting'),
  'features.keyctl': feature('keyctl'),
  'features.fuse': feature('fuse'),
  'features.mknod': feature('mknod'),
  'features.mount': {
    keys: ['features'],
    needs: [],
    read: ({ config }) => listOf(config.inner('features', '').get('mount')).sort(),
    write: (config, types) =>
      config.edit('features', '', (features) => features.put('mount', types.join(';') || undefined)),
    impact: 'restart',
  },
  dns_servers: {
    keys: ['nameserver'],
    needs: ['VM.Config.Network'],
    read: ({ config }) => listOf(config.get('nameserver')).map(canonicalIp),
    write: (config, servers) => config.put('nameserver', servers.join(' ') || undefined),
    impact: 'restart',
  },
  dns_domain: {
    ...textKey('searchdomain', 'restart'),
    needs: ['VM.Config.Network'],
    read: ({ config }) => listOf(config.get('searchdomain')).join(' '),
    check: (domains) => listOf(domains).map(checkName).find(Boolean),
  },
  'proxmox.os_type': textKey('ostype', 'restart'),
  'proxmox.arch': textKey('arch', 'restart', 'amd64'),
  'proxmox.console_mode': textKey('cmode', 'restart', 'tty'),
  'proxmox.cpu_units': cpuCount('cpuunits'),
  'proxmox.hookscript': textKey('hookscript', 'live'),
} satisfies ContainerFieldRules<'vm', GuestSource, Properties, Access>;

export function isRootOnlySetting(key: string, { vm }: ContainerSpec): boolean {
  return key === 'proxmox.hookscript' || (key.startsWith('features.') && (vm.privileged || key !== 'features.nesting'));
}
