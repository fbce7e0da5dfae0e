import type { Cluster } from '../cluster.ts';
import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import type { Properties } from '../schema/spec.ts';
import { printSize } from '../storage/sizes.ts';
import { locate } from '../storage/volumes.ts';
import { hasBridge, vlanProblem } from '../vm/bridges.ts';
import type { Vm } from '../vm/state.ts';
import { mountType, parseKey, parseMount, printMount, printNic } from './config.ts';
import { checkMountable, deleteIfOwned, isInUse, noteUnused, provideMount } from './volumes.ts';

/** By key, why a pending change could not be made. */
type Failures = Record<string, string>;

const TAKEN_LIVE =
  /^(description|onboot|startup|protection|hostname|hookscript|cores|tags|lock|cpulimit|cpuunits|memory|swap|net\d+)$/;

function takesLive({ cluster }: Job, { config }: Vm, key: string, isDeleted: boolean): boolean {
  if (TAKEN_LIVE.test(key)) return true;
  if (isDeleted) return key.startsWith('unused');
  return !(key in config) && (key.startsWith('mp') || (key.startsWith('dev') && cluster.release.major >= 9));
}

async function removeKey(job: Job, container: Vm, key: string): Promise<void> {
  const { config, pending, snapshots } = container;
  const value = config[key] ?? '';
  const mount = parseMount(key, value);
  if (key.startsWith('mp') && mountType(mount) === 'volume') noteUnused(config, mount.volume);
  if (key.startsWith('unused') && !isInUse([config, pending, ...snapshots.values()], value))
    await deleteIfOwned(job, container.id, value);
  delete config[key];
}

/** Only a mount point's order for a volume is carried out. One for `rootfs` is stored as it is. */
async function setMount(job: Job, container: Vm, key: string, value: string): Promise<string> {
  const [given, old] = [parseMount(key, value), parseMount(key, container.config[key])];
  const mount = await provideMount(job, container.id, given);
  const size = mount === given && mountType(mount) === 'volume' ? locate(job, mount.volume).volume?.size : undefined;
  if (container.process) checkMountable(job, mount);
  if (old.volume && mountType(old) === 'volume') noteUnused(container.config, old.volume);
  return printMount(size === undefined ? mount : { ...mount, size: printSize(size) });
}

async function setKey(job: Job, container: Vm, key: string, value: string): Promise<void> {
  const nic = /^net\d/.test(key) ? parseKey(key, value) : undefined;
  const problem = nic && container.process && linkProblem(job.cluster, nic);
  if (problem) fail(problem);
  container.config[key] = key.startsWith('mp')
    ? await setMount(job, container, key, value)
    : nic
      ? printNic(nic)
      : value;
}

export function linkProblem(cluster: Cluster, nic: Properties): string | undefined {
  return hasBridge(cluster, nic.bridge ?? '')
    ? vlanProblem(cluster, nic)
    : `bridge '${nic.bridge ?? ''}' does not exist`;
}

export function dropIdleChanges({ config, pending, deletes }: Vm): void {
  for (const [key, value] of Object.entries(pending)) if (config[key] === value) delete pending[key];
  for (const key of deletes.keys()) if (!(key in config)) deletes.delete(key);
}

/** Of the keys that are `selected`: all for a stopped container, and for a running one those that it takes live. */
export async function applyContainerChanges(
  job: Job,
  container: Vm,
  selected: (key: string) => boolean = () => true,
): Promise<Failures> {
  const failures: Failures = {};
  const attempt = async (key: string, isDeleted: boolean, change: () => Promise<void>): Promise<void> => {
    if (!selected(key) || (container.process && !takesLive(job, container, key, isDeleted))) return;
    await change().catch((error) => {
      failures[key] =
        `unable to ${container.process ? `hotplug ${key}:` : `apply pending change ${key} :`} ${describe(error)}\n`;
    });
  };
  for (const key of [...container.deletes.keys()].sort()) {
    await attempt(key, true, async () => {
      await removeKey(job, container, key);
      container.deletes.delete(key);
    });
  }
  for (const [key, value] of Object.entries(container.pending).sort()) {
    await attempt(key, false, async () => {
      await setKey(job, container, key, value);
      delete container.pending[key];
    });
  }
  return failures;
}
