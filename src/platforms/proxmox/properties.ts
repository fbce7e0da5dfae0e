// Proxmox's `key=value` sets: a VM's configuration, and the property strings inside it, such as `local:8,ssd=1`.

import { flagOf, numberOf, textOf } from '../shared/rows.ts';

type Value = string | number | boolean;

// A NIC is printed as `virtio=BC:24:…`, which stands for two properties.
const MODEL_AND_MAC = /(^|,)(?!macaddr=)([\w-]+)=((?:[0-9a-f]{2}:){5}[0-9a-f]{2})(?=,|$)/i;

export class Properties {
  private readonly values: Map<string, string>;

  /** `inEffect` is what the guest runs with. Proxmox compares spellings, so an edit that returns to it takes its spelling. */
  constructor(
    entries: Iterable<readonly [string, string]> = [],
    readonly inEffect?: Properties,
  ) {
    this.values = new Map(entries);
  }

  /** `bareKey` is the property that may be written without its name. A drive's `file` is a mount's `volume`. */
  static parse(text: string | undefined, bareKey: string, inEffect?: Properties): Properties {
    const spelt = bareKey === 'model' ? text?.replace(MODEL_AND_MAC, '$1$2,macaddr=$3') : text;
    const parts = (spelt ?? '').split(',').filter((part) => part.trim() !== '');
    return new Properties(
      parts.map((part) => {
        const at = part.indexOf('=');
        const name = at < 0 || (bareKey === 'file' && part.startsWith('volume=')) ? bareKey : part.slice(0, at);
        return [name, part.slice(at + 1)];
      }),
      inEffect,
    );
  }

  format(bareKey: string): string {
    const bare = this.values.get(bareKey);
    const named = this.entries().filter(([name]) => name !== bareKey);
    if (bare?.includes('=') || [...this.values.values()].some((value) => /[,\n]/.test(value))) {
      throw new Error('A value holds a comma, an equals sign or a line break, which Proxmox VE cannot store there.');
    }
    return [...(bare === undefined ? [] : [bare]), ...named.map((pair) => pair.join('='))].join(',');
  }

  entries(): [string, string][] {
    return [...this.values];
  }

  keys(pattern: RegExp): string[] {
    return [...this.values.keys()].filter((name) => pattern.test(name));
  }

  has(name: string): boolean {
    return this.values.has(name);
  }

  get(name: string): string | undefined {
    return this.values.get(name);
  }

  text(name: string, fallback = ''): string {
    return this.values.get(name) ?? fallback;
  }

  number(name: string, fallback = 0): number {
    return this.has(name) ? numberOf(this.get(name)) : fallback;
  }

  flag(name: string, fallback = false): boolean {
    return this.has(name) ? flagOf(this.get(name)) : fallback;
  }

  /** A property string among these properties. */
  inner(name: string, bareKey: string): Properties {
    return Properties.parse(this.get(name), bareKey, this.inEffect?.inner(name, bareKey));
  }

  equals(other: Properties): boolean {
    return this.values.size === other.values.size && this.entries().every(([name, value]) => other.get(name) === value);
  }

  /** Undefined removes the property. So does `fallback`, Proxmox's default, unless the guest runs with it spelt out. */
  put(name: string, value: Value | undefined, fallback?: Value): void {
    const isImplied = value === undefined || (value === fallback && this.inEffect?.get(name) !== textOf(value));
    if (isImplied) this.values.delete(name);
    else this.values.set(name, textOf(value));
  }

  /** Patches a property string, and removes it if nothing is left. */
  edit(name: string, bareKey: string, change: (inner: Properties) => void): void {
    const inner = this.inner(name, bareKey);
    change(inner);
    const unchanged = [this, this.inEffect].find((each) => each?.inner(name, bareKey).equals(inner));
    this.put(name, unchanged ? unchanged.get(name) : inner.format(bareKey) || undefined);
  }
}
