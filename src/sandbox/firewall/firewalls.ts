// The firewall's files. The sandbox stores and checks rules, and filters nothing.

import type { Settings } from '../settings.ts';

export type Scope = 'cluster' | 'group' | 'host' | 'vm';

export interface Named {
  comment?: string | undefined;
  entries: Settings[];
}

/** One file. Names are kept in lower case. */
export class Firewall {
  options: Settings = {};
  rules: Settings[] = [];
  aliases = new Map<string, Settings>();
  ipsets = new Map<string, Named>();
  groups = new Map<string, Named>();
}

export class Firewalls {
  readonly cluster = new Firewall();
  /** By id. A file may exist without its guest. */
  readonly guests = new Map<number, Firewall>();
  readonly #nodes = new Map<string, Firewall>();

  ofGuest(vmid: number): Firewall {
    const firewall = this.guests.get(vmid) ?? new Firewall();
    this.guests.set(vmid, firewall);
    return firewall;
  }

  ofNode(node: string): Firewall {
    const firewall = this.#nodes.get(node) ?? new Firewall();
    this.#nodes.set(node, firewall);
    return firewall;
  }

  copy(from: number, to: number): void {
    const source = this.guests.get(from);
    if (source) this.guests.set(to, Object.assign(new Firewall(), structuredClone(source)));
  }
}
