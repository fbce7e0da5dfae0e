import { parseMount } from './container/config.ts';
import { MIB, parseSize } from './storage/sizes.ts';
import type { Time } from './time.ts';
import { isTemplate, maxCpusOf, memoryOf } from './vm/config.ts';
import { bootDisks } from './vm/drives.ts';
import type { Vm } from './vm/state.ts';

const REPORT_SECONDS = 10;
const CACHE_SECONDS = 2;
const EXPIRY_SECONDS = 300;
const WORKERS = 3;

export interface VmFigures {
  name: string;
  status: 'running' | 'stopped';
  template: number;
  maxcpu: number;
  maxmem: number;
  maxdisk: number;
  startedAt: number | undefined;
}

export function vmFigures({ id, config, process, container }: Vm, hostCpus = 1): VmFigures {
  const common = {
    status: process ? 'running' : 'stopped',
    template: Number(isTemplate(config)),
    maxmem: memoryOf(config.memory) * MIB,
    startedAt: process?.startedAt,
  } as const;
  if (container) {
    const maxdisk = parseSize(parseMount('rootfs', config.rootfs).size);
    return { ...common, name: config.hostname ?? `CT${id}`, maxcpu: Number(config.cores ?? hostCpus), maxdisk };
  }
  return {
    name: config.name ?? `VM ${id}`,
    ...common,
    maxcpu: Number(config.vcpus ?? maxCpusOf(config)),
    maxdisk: parseSize(bootDisks(config)[0]?.[1].size),
  };
}

/** What the reports are drawn from. */
interface Reported {
  readonly time: Time;
  readonly startedAt: number;
  readonly tuning: { readonly hostCpus: number };
  readonly vms: ReadonlyMap<number, Vm>;
  node(name: string): { online: boolean };
}

interface Report {
  current: VmFigures;
  previous: VmFigures | undefined;
  at: number;
}

/**
 * The lagging half of the cluster index. Nodes report names, states and sizes every ten seconds, by id, so a
 * reused id shows its predecessor. Each API worker caches the reports, so consecutive reads can go backwards.
 */
export class Figures {
  readonly #cluster: Reported;
  readonly #reports = new Map<number, Report>();
  readonly #changed = new Set<number>();
  /** When a VM's reports stopped, because it was destroyed or its node went down. */
  readonly #silentSince = new Map<number, number>();
  #scheduled = false;
  #reads = 0;

  constructor(cluster: Reported) {
    this.#cluster = cluster;
  }

  /** Only VMs that changed are reported anew, so an idle cluster costs nothing. */
  touch(vmid: number): void {
    this.#changed.add(vmid);
    if (this.#scheduled) return;
    this.#scheduled = true;
    const { time, startedAt } = this.#cluster;
    const period = Math.max(1, time.scaled(REPORT_SECONDS));
    time.after(period - ((time.now() - startedAt) % period), () => {
      this.#scheduled = false;
      for (const changed of this.#changed) this.#report(changed, true);
      this.#changed.clear();
    });
  }

  refresh(vmids: Iterable<number>): void {
    for (const vmid of vmids) this.#report(vmid, false);
  }

  /** The view of the worker that answers the next request. */
  reader(): (vm: Vm) => VmFigures | undefined {
    const { time } = this.#cluster;
    const now = time.now();
    const cached = ++this.#reads % WORKERS === 0;
    return (vm) => {
      const report = this.#reports.get(vm.id);
      if (!report || now - (this.#silentSince.get(vm.id) ?? now) > time.scaled(EXPIRY_SECONDS)) return undefined;
      return cached && now - report.at < time.scaled(CACHE_SECONDS) ? report.previous : report.current;
    };
  }

  #report(vmid: number, lagging: boolean): void {
    const cluster = this.#cluster;
    const vm = cluster.vms.get(vmid);
    const at = cluster.time.now();
    if (!vm || !cluster.node(vm.node).online) {
      if (!this.#silentSince.has(vmid)) this.#silentSince.set(vmid, at);
      return;
    }
    this.#silentSince.delete(vmid);
    const current = vmFigures(vm, cluster.tuning.hostCpus);
    this.#reports.set(vmid, { current, previous: lagging ? this.#reports.get(vmid)?.current : current, at });
  }
}
