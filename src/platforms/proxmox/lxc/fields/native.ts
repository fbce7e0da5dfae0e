// `environment`, and `proxmox.config`: the keys that no attribute stands for.

import type { ContainerFamily } from '../../../../guests/container/spec.ts';
import { isStandIn } from '../../../../guests/secrets.ts';
import type { Path } from '../../../../schema/problem.ts';
import type { Check } from '../../guest/native-values.ts';
import {
  anything,
  checkSpacing,
  DECIMAL,
  flag,
  isSameNativeValue,
  number,
  spelt,
  WHOLE,
} from '../../guest/native-values.ts';
import type { Properties } from '../../properties.ts';
import { deviceRules } from './devices.ts';
import { mountRules } from './mounts.ts';
import { nicRules } from './nics.ts';
import { settingRules } from './settings.ts';
import type { ContainerFamilyRules, ContainerFieldRules } from './types.ts';

interface Entry {
  readonly key: string;
  readonly config: Properties;
}

export function environmentOf(config: Properties): Map<string, string> {
  const pairs = config
    .text('env')
    .split('\0')
    .map((each) => /^(\w+)=(.*)$/s.exec(each));
  return new Map(pairs.flatMap((pair) => (pair ? [[pair[1] ?? '', pair[2] ?? ''] as const] : [])));
}

export function setVariable({ key, config }: Entry, value: string | undefined): void {
  const variables = environmentOf(config);
  if (value === undefined) variables.delete(key);
  else variables.set(key, value);
  config.put('env', [...variables].map((pair) => pair.join('=')).join('\0') || undefined);
}

export const environmentFields = {
  value: {
    read: ({ key, config }) => environmentOf(config).get(key),
    // A former value that may be a secret was never recorded, so there is none to put back.
    write: (entry, value) => setVariable(entry, isStandIn(value) ? undefined : value),
    mayBeSecret: (value, name) => /pass|secret|token|key|auth|cred/i.test(name) || /:\/\/\S*@/.test(value),
    check: (value) =>
      value.trimEnd() === value ? undefined : 'Proxmox VE drops spaces at the end of a value. Remove them.',
    impact: 'restart',
  },
} satisfies ContainerFieldRules<'environment', Entry>;

const environmentRules = {
  fields: environmentFields,
  keys: ['env'],
  needs: () => 'VM.Config.Options',
  isRootOnly: () => false,
  add: 'restart',
  remove: 'restart',
} satisfies ContainerFamilyRules;

const modelledFamilies = { mounts: mountRules, nics: nicRules, devices: deviceRules, environment: environmentRules };

const ATTRIBUTES = new Map(
  Object.entries({ ...settingRules, ...modelledFamilies }).flatMap(([attribute, rule]) =>
    typeof rule === 'object'
      ? rule.keys.map((key) => [key, attribute.replace(/^features\..*/, 'features')] as const)
      : [],
  ),
);
const NOT_SETTINGS = /^(unused\d+|snap.*|digest|lock|parent|node|delete|revert|lxc)$/;
const KEYS: Readonly<Record<string, Check>> = {
  console: flag,
  debug: flag,
  cpulimit: number(DECIMAL, 0, 8192),
  tty: number(WHOLE, 0, 6),
  entrypoint: anything,
  timezone: (zone) =>
    /^[\w+-]+(\/[\w+-]+)*$/.test(zone) ? undefined : 'Write a zone such as "Europe/Oslo", or "host".',
};

function attributeFor(key: string): string | undefined {
  return ATTRIBUTES.get(key.replace(/\d+$/, ''));
}

/** The input that a key of Proxmox's comes from. */
export function pathOfKey(key: string): Path {
  const attribute = attributeFor(key);
  if (!attribute) return ['proxmox', 'config', key];
  return /\d$|^rootfs$/.test(key) ? [attribute, key] : attribute.split('.');
}

export function isKnownKey(key: string): boolean {
  return Object.hasOwn(KEYS, key);
}

export function nativeKeysIn(config: Properties): string[] {
  return config.keys(/^[a-z]/).filter((key) => !attributeFor(key) && !NOT_SETTINGS.test(key));
}

const impact = { when: 'for `cpulimit`', live: ({ slot }: { readonly slot: string }) => slot === 'cpulimit' };

export const nativeFields = {
  value: {
    read: ({ key, config }) => config.text(key),
    write: ({ key, config }, value) => config.put(key, key === 'entrypoint' ? value : spelt(value)),
    same: (wanted, found, { slot }) => slot !== 'entrypoint' && isSameNativeValue(wanted, found),
    check: (value, { slot }) => checkSpacing(value) ?? (isKnownKey(slot) ? KEYS[slot]?.(spelt(value)) : undefined),
    impact,
  },
} satisfies ContainerFieldRules<'proxmox.config', Entry>;

const nativeRules = {
  fields: nativeFields,
  keys: [],
  needs: (key) => (key === 'cpulimit' ? 'VM.Config.CPU' : 'VM.Config.Options'),
  isRootOnly: () => false,
  add: impact,
  remove: impact,
  checkSlot(key: string): string | undefined {
    const attribute = attributeFor(key);
    if (attribute) return `Steady manages this key. Set ${attribute} instead.`;
    return NOT_SETTINGS.test(key) ? 'Proxmox VE keeps this key for itself. Remove it.' : undefined;
  },
} satisfies ContainerFamilyRules;

export const families: Readonly<Record<ContainerFamily, ContainerFamilyRules>> = {
  ...modelledFamilies,
  'proxmox.config': nativeRules,
};
