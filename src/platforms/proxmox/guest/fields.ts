// The settings that VMs and containers keep under the same keys.

import type { ClusterSettings } from '../../../guests/cluster-fields.ts';
import { OPT_IN_KEYS } from '../../../guests/cluster-fields.ts';
import type { Facts } from '../../../guests/rules.ts';
import type { Spec } from '../../../guests/spec.ts';
import type { Meaning } from '../../../schema/field.ts';
import { equal } from '../../../schema/field.ts';
import { formatSize, MiB } from '../../../schema/units.ts';
import type { FieldRule } from '../../shared/field-rules.ts';
import { formatTags, spreadGroupIn, tagsIn } from '../cluster/tags.ts';
import { Properties } from '../properties.ts';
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

/** Those that `readOptIns` reads, and `writeAround` writes. */
const optInRules = Object.fromEntries(
  OPT_IN_KEYS.map((key) => {
    const rule: GuestRule<Meaning> = {
      keys: [],
      needs: key.startsWith('firewall') ? ['VM.Config.Network'] : [],
      read: () => undefined,
      write: null,
      impact: 'live',
    };
    // Outside HA, the rest of `ha` is nowhere.
    return [
      key,
      /^ha\.(?!enabled)/.test(key)
        ? ({ ...rule, same: (_wanted, _found, { desired }) => !desired.vm['ha.enabled'] } satisfies GuestRule<Meaning>)
        : rule,
    ];
  }),
) as { readonly [K in Exclude<keyof ClusterSettings, 'spread_group'>]: GuestRule<ClusterSettings[K]> };

export const commonRules: typeof optInRules & {
  readonly spread_group: GuestRule<string>;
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
    read: ({ config }) => tagsIn(config.get('tags')),
    write: (config, tags) => config.put('tags', formatTags(tags, spreadGroupIn(config.get('tags')))),
    same: (wanted, found) => equal(foldedTags(wanted), foldedTags(found)),
    check(tags) {
      if (spreadGroupIn(tags.join())) return 'Steady keeps such tags for itself. Set spread_group instead.';
      const bad = tags.find((tag) => !/^\w[\w+.-]*$/.test(tag));
      return (
        bad &&
        `Proxmox VE takes only letters, digits and "_+.-" in a tag, and none of "+.-" first. Change ${JSON.stringify(bad)}.`
      );
    },
    impact: 'live',
  },
  ...optInRules,
  spread_group: {
    keys: [],
    needs: ['VM.Config.Options'],
    read: ({ config }) => spreadGroupIn(config.get('tags')),
    write: (config, group) => config.put('tags', formatTags(tagsIn(config.get('tags')), group)),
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
