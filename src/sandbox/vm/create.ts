import { randomUUID } from 'node:crypto';
import { describe, fail, forbid } from '../errors.ts';
import type { Job } from '../job.ts';
import { devicesOf } from './config.ts';
import { provideDisk, undoable } from './disks.ts';
import { bootDisks, drivesOf, isDriveSlot, printBootOrder } from './drives.ts';
import { needDevice, needKeys, needStorage, type Subject } from './permissions.ts';
import { normaliseSettings, pinnedMachine } from './settings.ts';
import type { Config, Vm } from './state.ts';
import { abbreviationOf, registerVm, save, unregisterVm, vmLock } from './vm.ts';

/** Checks a create and takes the id. The returned function does the rest, which is a task's work. */
export function reserveVm(job: Job, subject: Subject, given: Config): (worker: Job) => Promise<Vm> {
  const { cluster, caller } = job;
  const { vmid, pool } = subject;
  if (pool) cluster.access.pool(pool);
  if (!caller.has(`/vms/${vmid}`, 'VM.Allocate') && !(pool && caller.has(`/pool/${pool}`, 'VM.Allocate'))) forbid();
  const settings = normaliseSettings(job, given);
  needStorage(job, vmid, settings);
  needKeys(job, subject, Object.keys(settings));
  for (const [key, value] of Object.entries(settings)) needDevice(job, subject, key, value, 'set');
  const rival = cluster.vms.get(vmid);
  if (rival)
    fail(`unable to create VM ${vmid} - ${abbreviationOf(rival)} ${vmid} already exists on node '${rival.node}'`);
  const vm = registerVm(job, vmid, { lock: 'create' });
  return async (worker) => {
    try {
      await cluster.locks.hold(vmLock(job.node, vmid, 1), worker, async () => {
        await worker.work();
        vm.config = await build(worker, vm, settings);
      });
    } catch (error) {
      unregisterVm(cluster, vmid);
      fail(`unable to create VM ${vmid} - ${describe(error)}`);
    }
    save(cluster, vm);
    if (pool) cluster.access.pool(pool).vms.add(vmid);
    return vm;
  };
}

async function build(job: Job, vm: Vm, settings: Config): Promise<Config> {
  const config: Config = Object.fromEntries(Object.entries(settings).filter(([key]) => !isDriveSlot(key)));
  // The VM is not in its pool yet, and for tags alone Proxmox does not look there.
  if ('tags' in config) job.caller.need(`/vms/${vm.id}`, 'VM.Config.Options');
  await undoable(job, async (made) => {
    for (const [slot, drive] of drivesOf(settings).sort(([a], [b]) => (a < b ? -1 : 1))) {
      config[slot] = await provideDisk(job, { ...vm, config }, slot, drive, made);
    }
  });
  config.meta = `creation-qemu=${job.cluster.release.qemu},ctime=${job.cluster.time.epoch()}`;
  config.boot ||= defaultBootOrder(config);
  config.smbios1 ||= `uuid=${randomUUID()}`;
  if (config.arch !== 'aarch64') config.vmgenid ??= randomUUID();
  const machine = pinnedMachine(job, config.machine, config.ostype);
  return machine ? { ...config, machine } : config;
}

function defaultBootOrder(config: Config): string {
  const cd = drivesOf(config).find(([, drive]) => drive.media === 'cdrom');
  return printBootOrder([bootDisks(config)[0], cd, devicesOf(config, 'net')[0]].flatMap((device) => device?.[0] ?? []));
}
