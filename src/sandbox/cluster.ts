import { Access } from './access/access.ts';
import { fail } from './errors.ts';
import { Faults } from './faults.ts';
import { Figures } from './figures.ts';
import { Firewalls } from './firewall/firewalls.ts';
import { FreeIds } from './free-ids.ts';
import { Locks } from './locks.ts';
import { type Release, releaseOf } from './release.ts';
import { Sdn } from './sdn.ts';
import type { Settings } from './settings.ts';
import { Storages } from './storage/storages.ts';
import { TaskHistory } from './task-history.ts';
import { systemClock, Time } from './time.ts';
import type { Bridge, Fault, GuestBehaviour, SandboxOptions, Tuning } from './types.ts';
import type { Vm } from './vm/state.ts';
import { Workers } from './workers.ts';

export interface ClusterNode {
  name: string;
  id: number;
  address: string;
  online: boolean;
  /** An edit of its interfaces awaits a reload. */
  hasStagedNetwork?: boolean;
}

export interface HaResource {
  /** What was requested: `started`, `stopped`, `disabled` or `ignored`. */
  state: string;
  /** What the manager last achieved. */
  status: string;
  settings: Settings;
  migrateTo?: string;
  stopSeconds?: number;
  scheduled?: boolean;
}

export interface Mapping {
  /** One property string for each device, such as `node=pve,path=0000:01:00.0,id=10de:2204`. */
  map: string[];
  settings: Settings;
}

export const BRIDGES = ['vmbr0', 'vmbr1'];

const DEFAULT_TUNING: Tuning = {
  latencyMs: 0,
  taskMs: 5,
  bootMs: 20,
  timeScale: 0.05,
  ticketLifetimeMs: 2 * 60 * 60 * 1000,
  version: '9.2.11',
  hostCpus: 64,
  hostKvm: true,
  hostMemory: {},
  hostKeys2023: true,
  workerRace: 20,
};

/** All the state of one simulated cluster. */
export class Cluster {
  readonly tuning: Tuning = { ...DEFAULT_TUNING };
  release: Release = releaseOf(DEFAULT_TUNING.version);
  readonly time: Time;
  readonly startedAt: number;
  readonly locks: Locks;
  readonly access: Access;
  readonly figures: Figures;
  readonly tasks = new TaskHistory();
  readonly storages = new Storages();
  readonly faults = new Faults<Fault>();
  readonly nodes = new Map<string, ClusterNode>();
  /** The node whose API the client is connected to. */
  readonly entryNode: string;
  readonly vms = new Map<number, Vm>();
  readonly freeIds = new FreeIds(this.vms);
  readonly bridges = new Map<string, Bridge>(
    BRIDGES.map((name) => [name, { mtu: 1500, port: undefined, vlanAware: false }]),
  );
  readonly replicated = new Set<number>();
  readonly workers = new Workers();
  readonly ha = new Map<number, HaResource>();
  readonly mappings = {
    pci: new Map<string, Mapping>(),
    usb: new Map<string, Mapping>(),
    dir: new Map<string, Mapping>(),
  };
  /** The ids of the PCI and USB devices that every node has. */
  readonly hostDevices = new Set<string>();
  readonly haRules = new Map<string, Settings>();
  readonly haGroups = new Map<string, Settings>();
  readonly backupJobs = new Map<string, Settings>();
  readonly firewalls = new Firewalls();
  readonly sdn = new Sdn();
  readonly guests = new Map<number | 'all', GuestBehaviour>();
  /** DHCP leases: a host number for each MAC address. */
  readonly leases = new Map<string, number>();
  /** The datacenter's options. */
  readonly options: Record<string, string> = {};
  fingerprint = '';

  constructor(options: SandboxOptions) {
    this.configure(options);
    this.time = new Time(options.clock ?? systemClock, this.tuning);
    this.startedAt = this.time.now();
    this.locks = new Locks(this.time);
    this.access = new Access(this);
    this.figures = new Figures(this);
    const names = options.nodes ?? ['pve', 'pve2', 'pve3'];
    this.entryNode = names[0] ?? fail('The sandbox needs at least one node.');
    for (const name of names) this.addNode(name);
  }

  configure(changes: Partial<Tuning>): void {
    if (changes.version !== undefined) this.release = releaseOf(changes.version);
    const given = Object.entries(changes).filter(([key, value]) => key in DEFAULT_TUNING && value !== undefined);
    Object.assign(this.tuning, Object.fromEntries(given));
  }

  addNode(name: string): void {
    const id = this.nodes.size + 1;
    this.nodes.set(name, { name, id, address: `192.0.2.${9 + id}`, online: true });
  }

  node(name: string): ClusterNode {
    return this.nodes.get(name) ?? fail(`no such cluster node '${name}'`);
  }

  memoryOf(node: string): number {
    return this.tuning.hostMemory[node] ?? 512 * 2 ** 30;
  }

  get quorate(): boolean {
    // A cluster of two is taken to have a third vote, as is advised.
    const votes = [...this.nodes.values()].filter((node) => node.online).length;
    return this.nodes.size === 2 || votes * 2 > this.nodes.size;
  }
}
