import { createHash } from 'node:crypto';
import type { Cluster } from '../cluster.ts';
import { mountsOf } from '../container/config.ts';
import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { fileLock, type LockRequest } from '../locks.ts';
import { tidy } from './config.ts';
import { drivesOf } from './drives.ts';
import type { Config, ContainerParts, Vm } from './state.ts';

export function registerVm(job: Job, id: number, config: Config, container?: ContainerParts): Vm {
  const vm: Vm = {
    id,
    node: job.node,
    container,
    config,
    pending: {},
    deletes: new Map(),
    snapshots: new Map(),
    staleCloudInit: new Map(),
    digest: '',
    process: undefined,
  };
  job.cluster.vms.set(id, vm);
  save(job.cluster, vm);
  return vm;
}

export function unregisterVm(cluster: Cluster, id: number): void {
  cluster.vms.delete(id);
  cluster.freeIds.release(id);
  cluster.figures.touch(id);
}

/** A node sees only its own VMs. */
export function findVm(job: Job, vmid: number): Vm | undefined {
  const vm = job.cluster.vms.get(vmid);
  return vm?.node === job.node && !vm.container ? vm : undefined;
}

export function loadVm(job: Job, vmid: number): Vm {
  return findVm(job, vmid) ?? fail(`Configuration file 'nodes/${job.node}/qemu-server/${vmid}.conf' does not exist`);
}

export function loadContainer(job: Job, vmid: number): Vm {
  const vm = job.cluster.vms.get(vmid);
  return vm?.node === job.node && vm.container
    ? vm
    : fail(`Configuration file 'nodes/${job.node}/lxc/${vmid}.conf' does not exist`);
}

export function loadGuest(job: Job, vmid: number): Vm {
  return job.cluster.vms.get(vmid)?.container ? loadContainer(job, vmid) : loadVm(job, vmid);
}

export function abbreviationOf(vm: Vm | undefined): string {
  return vm?.container ? 'CT' : 'VM';
}

/** As `loadVm`, with the wording of the calls that begin by looking for the VM's process. */
export function probeVm(job: Job, vmid: number): Vm {
  return findVm(job, vmid) ?? fail(`unable to find configuration file for VM ${vmid} on node '${job.node}'`);
}

export function vmLock(node: string, vmid: number, seconds = 10, shared = false): LockRequest {
  return fileLock(`/var/lock/qemu-server/lock-${vmid}.conf`, node, seconds, shared);
}

export function withVmLock<T>(job: Job, vmid: number, work: () => T | Promise<T>): Promise<T> {
  return job.cluster.locks.hold(vmLock(job.node, vmid), job, work);
}

/** Shows `lock` in the configuration while the work runs. */
export async function withConfigLock<T>(job: Job, vm: Vm, lock: string, work: () => Promise<T>): Promise<T> {
  vm.config.lock = lock;
  save(job.cluster, vm);
  try {
    return await work();
  } finally {
    delete vm.config.lock;
    save(job.cluster, vm);
  }
}

export function checkUnlocked(vm: Vm): void {
  if (vm.config.lock) fail(`${abbreviationOf(vm)} is locked (${vm.config.lock})`);
}

export function checkUnprotected(vm: Vm, refusal: string): void {
  if (vm.config.protection === '1') fail(`${refusal} - protection mode enabled`);
}

export function checkDigest(vm: Vm, digest: string | undefined): void {
  if (digest && digest !== vm.digest) fail('checksum mismatch (file change by other user?)');
}

export function save(cluster: Cluster, vm: Vm): void {
  const config = tidy(vm.config, vm.container !== undefined);
  tidy(vm.pending);
  if (config.description === '') delete config.description;
  if (config.smp && !config.sockets) {
    config.sockets = config.smp;
    delete config.cores;
  }
  delete config.smp;
  const attached = new Set(
    vm.container
      ? mountsOf(config).map(([, mount]) => mount.volume)
      : [...drivesOf(config), ...drivesOf(vm.pending)].map(([, drive]) => drive.file),
  );
  for (const [key, value] of Object.entries(config)) {
    if (key.startsWith('unused') && attached.has(value)) delete config[key];
  }
  const sections = [config, vm.pending, ...vm.snapshots.values()].map((section) => Object.entries(section).sort());
  const file = JSON.stringify([sections, [...vm.deletes], [...vm.staleCloudInit]]);
  vm.digest = createHash('sha1').update(file).digest('hex');
  cluster.figures.touch(vm.id);
}
