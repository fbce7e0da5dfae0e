import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { randomMac } from '../macs.ts';
import { linkClone, locate, makeBase, supportedFormat, supports } from '../storage/volumes.ts';
import { startTask } from '../tasks.ts';
import { isTemplate } from '../vm/config.ts';
import { undoable } from '../vm/disks.ts';
import type { Subject } from '../vm/permissions.ts';
import { needSpace } from '../vm/permissions.ts';
import { snapshotOf } from '../vm/snapshots.ts';
import type { Config, Vm } from '../vm/state.ts';
import { checkUnlocked, loadContainer, registerVm, save, unregisterVm, withVmLock } from '../vm/vm.ts';
import { mountsOf, mountType, nicsOf, printMount, printNic } from './config.ts';
import { checkIdFree, needNewId } from './create.ts';
import { needBridge } from './permissions.ts';
import { copyMount } from './volumes.ts';

export interface ContainerClone extends Subject {
  hostname?: string;
  description?: string;
  snapshot?: string;
  /** Unset: linked for a template, full for any other. */
  full?: boolean;
  storage?: string;
  target?: string;
}

const NOT_INHERITED = /^(parent|snaptime|template|lock|unused\d+|rootfs|mp\d+)$/;

function checkMounts(
  job: Job,
  container: Vm,
  source: Config,
  { snapshot, storage, target, full }: ContainerClone,
): void {
  for (const [key, mount] of mountsOf(source).sort()) {
    if (mountType(mount) !== 'volume') fail(`unable to clone mountpoint '${key}' (type ${mountType(mount)})`);
    const location = locate(job, mount.volume);
    const store = storage ? job.cluster.storages.store(storage, job.node) : location.store;
    needSpace(job, store.storage.id);
    if (full && container.process && !snapshot)
      fail('Full clone of a running container is only possible from a snapshot');
    // An overlay in a file would be qcow2.
    if (!full && (!supports(location, 'clone', snapshot) || supportedFormat(store, 'qcow2') === 'qcow2'))
      fail(`Linked clone feature for '${mount.volume}' is not available`);
    if (target && !store.storage.shared) fail(`can't clone CT to node '${target}' (CT uses local storage)`);
  }
}

/** Unlike a VM's, it locks its source and takes the new id before its task begins. */
export function prepareContainerClone(
  job: Job,
  sourceId: number,
  given: ContainerClone,
): (worker: Job) => Promise<void> {
  const { cluster } = job;
  const { vmid, pool, snapshot, storage, hostname, description } = given;
  needNewId(job, given);
  const container = loadContainer(job, sourceId);
  checkUnlocked(container);
  checkIdFree(job, vmid);
  const request = {
    ...given,
    full: given.full ?? !isTemplate(container.config),
    target: given.target === job.node ? undefined : given.target,
  };
  if (storage && !request.full) fail("parameter 'storage' not allowed for linked clones");
  const source = snapshot ? snapshotOf(container, snapshot) : container.config;
  checkMounts(job, container, source, request);

  const config = Object.fromEntries(Object.entries(source).filter(([key]) => !NOT_INHERITED.test(key)));
  for (const [key, nic] of nicsOf(config)) {
    needBridge(job, nic);
    config[key] = printNic({ ...nic, hwaddr: randomMac() });
  }
  Object.assign(config, hostname && { hostname }, description && { description }, { lock: 'create' });
  const clone = registerVm(job, vmid, config, { rawLines: [...(container.container?.rawLines ?? [])] });
  cluster.firewalls.copy(container.id, vmid);
  container.config.lock = 'disk';
  save(cluster, container);

  return async (worker) => {
    try {
      await undoable(worker, async (made) => {
        await worker.work();
        for (const [key, mount] of mountsOf(source)) {
          const location = locate(worker, mount.volume);
          const copy = request.full
            ? await copyMount(worker, mount, vmid, storage ?? location.store.storage.id, snapshot)
            : { ...mount, volume: location.store.volid(await linkClone(worker, location, vmid, snapshot)) };
          made.push(copy.volume);
          config[key] = printMount(copy);
        }
      });
    } catch (error) {
      unregisterVm(cluster, vmid);
      fail(`clone failed: ${describe(error)}`);
    } finally {
      delete container.config.lock;
      save(cluster, container);
    }
    delete config.lock;
    clone.node = request.target ?? job.node;
    save(cluster, clone);
    if (pool) cluster.access.pool(pool).vms.add(vmid);
  };
}

export function makeContainerTemplate(job: Job, vmid: number): Promise<void> {
  return withVmLock(job, vmid, async () => {
    const container = loadContainer(job, vmid);
    checkUnlocked(container);
    if (container.snapshots.size > 0) fail('unable to create template, because CT contains snapshots');
    if (isTemplate(container.config)) fail("you can't convert a template to a template");
    if (container.process) fail("you can't convert a CT to template if the CT is running");
    // Proxmox starts a task for the rest, and does not tell the caller of it.
    startTask(job, 'vztemplate', vmid, (worker) =>
      withVmLock(worker, vmid, async () => {
        await worker.work();
        for (const [key, mount] of mountsOf(container.config)) {
          const location = locate(worker, mount.volume);
          if (location.store.storage.type === 'lvm') fail(`Template feature is not available for '${mount.volume}'`);
          container.config[key] = printMount({ ...mount, volume: await makeBase(worker, location) });
        }
        container.config.template = '1';
        save(job.cluster, container);
      }),
    );
  });
}
