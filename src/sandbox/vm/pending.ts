import { describe } from '../errors.ts';
import type { Job } from '../job.ts';
import { isCloudInitInput, rebuildCloudInit } from './cloud-init.ts';
import { shownValue, tidy } from './config.ts';
import { erase, retire } from './disks.ts';
import { isCloudInit, isDriveSlot, parseDrive } from './drives.ts';
import { hotplugFeatures, isAlwaysLive, plug, unplug } from './hotplug.ts';
import type { Vm } from './state.ts';
import { save } from './vm.ts';

/** By key, why a pending change could not be made. */
type Failures = Record<string, string>;

export function dropIdlePending(vm: Vm): void {
  for (const [key, value] of Object.entries(tidy(vm.pending))) if (vm.config[key] === value) delete vm.pending[key];
  for (const key of vm.deletes.keys()) if (!(key in vm.config)) vm.deletes.delete(key);
}

async function removeKey(job: Job, vm: Vm, key: string, force: boolean): Promise<void> {
  const value = vm.config[key];
  if (value && isDriveSlot(key)) {
    await (force ? erase(job, vm, key, parseDrive(key, value)) : retire(job, vm, parseDrive(key, value)));
  }
  delete vm.config[key];
  vm.deletes.delete(key);
}

/** For a VM that does not run: everything pending takes effect. */
export async function applyPending(job: Job, vm: Vm): Promise<Failures> {
  const failures: Failures = {};
  for (const [key, force] of [...vm.deletes].sort()) {
    await removeKey(job, vm, key, force).catch((error) => {
      failures[key] = `unable to apply pending change ${key} : ${describe(error)}\n`;
    });
  }
  dropIdlePending(vm);
  for (const [key, value] of Object.entries(vm.pending)) {
    const old = vm.config[key];
    if (old && isDriveSlot(key)) await retire(job, vm, parseDrive(key, old));
    vm.config[key] = value;
    delete vm.pending[key];
    // A new cloud-init drive is written at once, which also brings back one that was only restated.
    if (isDriveSlot(key) && isCloudInit(parseDrive(key, value))) await rebuildCloudInit(job, vm);
  }
  save(job.cluster, vm);
  return failures;
}

function noteForCloudInit(vm: Vm, key: string, old: string | undefined): void {
  if (!isCloudInitInput(key)) return;
  if (!vm.staleCloudInit.has(key)) vm.staleCloudInit.set(key, old);
  if (vm.staleCloudInit.get(key) === vm.config[key]) vm.staleCloudInit.delete(key);
}

/** For a running VM: of the keys that this request touched, promotes those that can go live. */
export async function hotplugPending(job: Job, vm: Vm, touched: Set<string>): Promise<Failures> {
  const failures: Failures = {};
  const features = hotplugFeatures(vm.config);
  const attempt = async (key: string, change: () => Promise<void>): Promise<void> => {
    const old = vm.config[key];
    await change().catch((error) => {
      failures[key] = `hotplug problem - ${describe(error)}\n`;
    });
    noteForCloudInit(vm, key, old);
  };
  for (const [key, force] of [...vm.deletes].sort().filter(([deleted]) => touched.has(deleted))) {
    await attempt(key, async () => {
      if (await unplug({ job, vm, key, features })) await removeKey(job, vm, key, force);
    });
  }
  for (const [key, value] of Object.entries(vm.pending)) {
    if (!touched.has(key) && !isAlwaysLive(key)) continue;
    await attempt(key, async () => {
      const live = await plug({ job, vm, key, features }, value);
      if (live === undefined) return;
      vm.config[key] = live;
      delete vm.pending[key];
    });
  }
  if (features.has('cloudinit') && vm.staleCloudInit.size > 0) await rebuildCloudInit(job, vm);
  return failures;
}

export function listPending(vm: Vm): Record<string, unknown>[] {
  const shown = (key: string, value: string | undefined): unknown => value && shownValue(key, value);
  const entries = Object.keys({ ...vm.config, ...vm.pending }).map((key) => ({
    key,
    value: shown(key, vm.config[key]),
    pending: shown(key, vm.pending[key]),
    delete: vm.deletes.has(key) ? 1 + Number(vm.deletes.get(key)) : undefined,
  }));
  return [...entries, { key: 'digest', value: vm.digest }];
}
