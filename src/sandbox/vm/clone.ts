import { randomUUID } from 'node:crypto';
import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { randomMac } from '../macs.ts';
import { storageOf } from '../storage/storages.ts';
import { imageStore, linkClone, locate, supports } from '../storage/volumes.ts';
import { devicesOf, isTemplate, parseOption, printOption } from './config.ts';
import { copyVolume, undoable, withVolume } from './disks.ts';
import { type Drive, drivesOf, isCloudInit, isRemovable, printDrive } from './drives.ts';
import { needBridges, needHostDevice, needSpace } from './permissions.ts';
import type { Config } from './state.ts';
import * as vms from './vm.ts';

export interface CloneRequest {
  newid: number;
  name?: string;
  description?: string;
  pool?: string;
  snapshot?: string;
  /** Unset: linked for a template, full for any other VM. */
  full?: boolean;
  storage?: string;
  format?: string;
  target?: string;
  bwlimit?: number;
}

interface Plan {
  sourceId: number;
  config: Config;
  disks: { slot: string; drive: Drive; full: boolean }[];
}

const NOT_INHERITED = /^(parent|snaptime|vmstate|running\w+|template|unused\d+)$/;

/** Checks a clone. The returned function, a task's work, checks again: the new id is not taken until then. */
export function prepareClone(job: Job, vmid: number, given: CloneRequest): (worker: Job) => Promise<void> {
  const request = { ...given, target: given.target === job.node ? undefined : given.target };
  const running = vms.probeVm(job, vmid).process !== undefined;
  planClone(job, vmid, request, running);
  const { locks } = job.cluster;
  return (worker) =>
    locks.hold(vms.vmLock(job.node, vmid, 1, !running), worker, () =>
      locks.hold(vms.vmLock(job.node, request.newid, 1), worker, () => {
        const plan = planClone(worker, vmid, request, running);
        worker.log(`creating a clone of VM ${vmid} with ID ${request.newid}`);
        return makeClone(worker, plan, request);
      }),
    );
}

function planClone(job: Job, vmid: number, request: CloneRequest, running: boolean): Plan {
  const { cluster } = job;
  const { newid, pool, target, storage, snapshot } = request;
  if (pool) cluster.access.pool(pool);
  if (target) cluster.node(target);
  if (storage && !imageStore(job, storage).storage.shared && target)
    fail(`can't clone to non-shared storage '${storage}'`);
  const vm = vms.loadVm(job, vmid);
  vms.checkUnlocked(vm);
  if (running !== (vm.process !== undefined)) fail('unexpected state change');
  const source = snapshot ? (vm.snapshots.get(snapshot) ?? fail(`snapshot '${snapshot}' does not exist`)) : vm.config;
  const full = request.full ?? !isTemplate(vm.config);
  if (!full && storage) fail("parameter 'storage' not allowed for linked clones");
  if (!full && request.format) fail("parameter 'format' not allowed for linked clones");
  checkAccess(job, source, request);
  if (cluster.vms.has(newid)) fail(`unable to create VM ${newid}: config file already exists`);
  if (full && running && !snapshot && source.tpmstate0) fail('cannot clone TPM state while VM is running');
  const disks = drivesOf(source)
    .filter(([, drive]) => !isRemovable(drive))
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([slot, drive]) => ({ slot, drive, full: full || isCloudInit(drive) || slot === 'tpmstate0' }));
  for (const disk of disks) {
    if (supports(locate(job, disk.drive.file), disk.full ? 'copy' : 'clone', snapshot)) continue;
    const what = `${snapshot ? 'a snapshot of ' : ''}'${disk.drive.file}' (${disk.slot})`;
    fail(`${disk.full ? 'Full' : 'Linked'} clone feature is not supported for ${what}`);
  }
  const config = inherit(source, vmid, request);
  for (const { slot } of disks) delete config[slot];
  return { sourceId: vmid, config, disks };
}

function checkAccess(job: Job, source: Config, { storage, target }: CloneRequest): void {
  let usesLocalStorage = false;
  for (const [, drive] of drivesOf(source)) {
    if (drive.file === 'cdrom') job.caller.need('/', 'Sys.Console');
    if (drive.file === 'cdrom' || drive.file === 'none') continue;
    usesLocalStorage ||= !locate(job, drive.file).store.storage.shared;
    if (drive.media !== 'cdrom') needSpace(job, storage ?? storageOf(drive.file));
  }
  for (const [key, value] of Object.entries(source)) needHostDevice(job, key, value);
  needBridges(job, source);
  if (target && usesLocalStorage) fail(`can't clone VM to node '${target}' (VM uses local storage)`);
}

function inherit(source: Config, vmid: number, { name, description }: CloneRequest): Config {
  const config = Object.fromEntries(Object.entries(source).filter(([key]) => !NOT_INHERITED.test(key)));
  for (const [key, nic] of devicesOf(config, 'net')) config[key] = printOption(key, { ...nic, macaddr: randomMac() });
  config.smbios1 = printOption('smbios1', { ...parseOption('smbios1', config.smbios1), uuid: randomUUID() });
  if (config.vmgenid && config.vmgenid !== '0') config.vmgenid = randomUUID();
  config.name = name ?? `Copy-of-VM-${source.name ?? vmid}`;
  if (description) config.description = description;
  return config;
}

/** The clone is made on the source's node, and handed to the target once it is whole. */
async function makeClone(job: Job, { sourceId, config, disks }: Plan, request: CloneRequest): Promise<void> {
  const { cluster } = job;
  const { newid: vmid, snapshot, format, bwlimit } = request;
  const clone = vms.registerVm(job, vmid, { description: ' qmclone temporary file', lock: 'clone' });
  try {
    await undoable(job, async (made) => {
      await job.work();
      for (const { slot, drive, full } of disks) {
        job.log(`create ${full ? 'full' : 'linked'} clone of drive ${slot} (${drive.file})`);
        const source = locate(job, drive.file);
        const store = request.storage ? imageStore(job, request.storage) : source.store;
        const volume = await (full
          ? copyVolume(job, source, { vmid, store, format, snapshot, bwlimit, made })
          : linkClone(job, source, vmid, snapshot));
        if (!full) made.push(store.volid(volume));
        config[slot] = printDrive(withVolume(drive, store, volume));
        clone.config = { ...config, lock: 'clone' };
        vms.save(cluster, clone);
      }
    });
  } catch (error) {
    vms.unregisterVm(cluster, vmid);
    fail(`clone failed: ${describe(error)}`);
  }
  cluster.firewalls.copy(sourceId, vmid);
  clone.config = config;
  clone.node = request.target ?? job.node;
  vms.save(cluster, clone);
  if (request.pool) cluster.access.pool(request.pool).vms.add(vmid);
}
