import type { Cluster } from '../cluster.ts';
import { type VmFigures, vmFigures } from '../figures.ts';
import { MIB } from '../storage/sizes.ts';
import { devicesOf } from './config.ts';
import type { Vm } from './state.ts';

const IDLE = { cpu: 0, disk: 0, mem: 0, memhost: 0, netin: 0, netout: 0 };

export function uptime(cluster: Cluster, startedAt: number | undefined): number {
  return startedAt === undefined ? 0 : Math.floor((cluster.time.now() - startedAt) / 1000);
}

/** A VM as its own node lists it: always current. */
export function nodeEntry(cluster: Cluster, vm: Vm, full: boolean): Record<string, unknown> {
  const { config, process } = vm;
  const { maxcpu, template, startedAt, ...figures } = vmFigures(vm);
  const ballooning = Number(config.balloon ?? 0) > 0;
  return {
    ...IDLE,
    ...figures,
    vmid: vm.id,
    cpus: maxcpu,
    uptime: uptime(cluster, startedAt),
    template: template || undefined,
    pid: process?.pid,
    tags: config.tags,
    lock: config.lock,
    serial: devicesOf(config, 'serial').length > 0 ? 1 : undefined,
    balloon_min: ballooning ? Number(config.balloon) * MIB : undefined,
    shares: ballooning ? Number(config.shares ?? 1000) : undefined,
    qmpstatus: full ? (process?.paused ? 'paused' : figures.status) : undefined,
  };
}

/** A VM in the cluster index. Its place, tags and lock are current, and its figures lag. */
export function indexEntry(cluster: Cluster, vm: Vm, figures: VmFigures | undefined): Record<string, unknown> {
  const type = vm.container ? 'lxc' : 'qemu';
  const entry = { id: `${type}/${vm.id}`, type, vmid: vm.id, node: vm.node, status: 'unknown' };
  if (!figures) return entry;
  const { startedAt, ...shown } = figures;
  return { ...entry, ...IDLE, ...shown, diskread: 0, diskwrite: 0, uptime: uptime(cluster, startedAt) };
}
