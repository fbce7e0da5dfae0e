// The settings that VMs and containers keep under the same keys.

import type { Facts } from '../../../guests/rules.ts';
import type { Spec } from '../../../guests/spec.ts';
import type { Meaning } from '../../../schema/field.ts';
import { equal } from '../../../schema/field.ts';
import { formatSize, MiB } from '../../../schema/units.ts';
import type { FieldRule } from '../../shared/field-rules.ts';
import { Properties } from '../properties.ts';
import { listOf } from '../wire/values.ts';
import type { Access } from './privileges.ts';

const DNS_NAME = /^(?:[a-z0-9](?:[a-z0-9-]*[a-z0-9])?\.)*[a-z0-9](?:[a-z0-9-]*[a-z0-9])?$/i;

/** A property string that the user writes whole. Order does not count, nor does spelling out the default. */
export function wholeKey(key: string, bareKey: string, fallback?: string) {
  const meaning = (text: string): Properties => {
    const properties = Properties.parse(text, bareKey);
    properties.put(bareKey, properties.get(bareKey), fallback);
    return properties;
  };
  return {
    read: ({ config }: { config: Properties }): string => config.text(key),
    write(config: Properties, value: string): void {
      const before = config.inEffect;
      config.put(
        key,
        before && meaning(before.text(key)).equals(meaning(value)) ? before.get(key) : value || undefined,
      );
    },
    check: (value: string): string | undefined =>
      value === '' || value.split(',').every((part) => /^([a-z][a-z0-9_-]*=)?[\w.+-]+$/.test(part))
        ? undefined
        : `Write the options of Proxmox's "${key}" as it does: name=value, with commas between them and no spaces.`,
    same: (wanted: string, found: string): boolean => meaning(wanted).equals(meaning(found)),
  };
}

function foldedTags(tags: readonly string[]): string[] {
  return [...new Set(tags.map((tag) => tag.toLowerCase()))].sort();
}

export interface GuestSource {
  readonly id: string;
  readonly node: string;
  readonly pool: string;
  readonly config: Properties;
}

type GuestRule<T extends Meaning> = Access &
  Omit<FieldRule<T, Facts, GuestSource, Properties, Spec>, 'impact'> & {
    readonly impact: 'live' | 'offline' | 'fixed';
  };

export function checkName(name: string): string | undefined {
  return name.length <= 253 && DNS_NAME.test(name)
    ? undefined
    : 'Proxmox VE takes only DNS names: letters, digits, hyphens and dots, such as "web-1".';
}

export const commonRules: {
  readonly tags: GuestRule<readonly string[]>;
  readonly template: GuestRule<boolean>;
  readonly start_on_boot: GuestRule<boolean>;
  readonly protect: GuestRule<boolean>;
  readonly 'proxmox.vm_id': GuestRule<number>;
  readonly 'proxmox.pool': GuestRule<string>;
  readonly 'proxmox.startup': GuestRule<string>;
} = {
  tags: {
    keys: ['tags'],
    needs: ['VM.Config.Options'],
    read: ({ config }) => [...new Set(listOf(config.get('tags')))].sort(),
    write: (config, tags) => config.put('tags', tags.join(';') || undefined),
    same: (wanted, found) => equal(foldedTags(wanted), foldedTags(found)),
    check(tags) {
      const bad = tags.find((tag) => !/^\w[\w+.-]*$/.test(tag));
      return (
        bad &&
        `Proxmox VE takes only letters, digits and "_+.-" in a tag, and none of "+.-" first. Change ${JSON.stringify(bad)}.`
      );
    },
    impact: 'live',
  },
  template: {
    keys: ['template'],
    needs: ['VM.Allocate'],
    read: ({ config }) => config.flag('template'),
    write: null,
    impact: 'offline',
  },
  start_on_boot: {
    keys: ['onboot'],
    needs: ['VM.Config.Options'],
    read: ({ config }) => config.flag('onboot'),
    write: (config, starts) => config.put('onboot', starts, false),
    impact: 'live',
  },
  protect: {
    keys: ['protection'],
    needs: ['VM.Config.Options'],
    read: ({ config }) => config.flag('protection'),
    write: null,
    impact: 'live',
  },
  'proxmox.vm_id': {
    keys: ['vmid'],
    needs: [],
    read: ({ id }) => Number(id),
    write: null,
    impact: 'fixed',
  },
  'proxmox.pool': {
    keys: ['pool'],
    needs: [],
    read: ({ pool }) => pool,
    write: null,
    impact: 'live',
  },
  'proxmox.startup': {
    keys: ['startup'],
    needs: ['VM.Config.Options'],
    ...wholeKey('startup', 'order'),
    impact: 'live',
  },
};

export function checkBridge(bridge: string): string | undefined {
  return /^[\w.-]+$/.test(bridge) ? undefined : 'Write the name of a bridge or VNet, such as "vmbr0".';
}
export function checkWholeMiB(bytes: number): string | undefined {
  if (bytes % MiB === 0) return undefined;
  return `Proxmox VE counts memory in whole MiB. Write "${formatSize(Math.ceil(bytes / MiB) * MiB)}".`;
}
