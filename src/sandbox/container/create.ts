import { describe, fail, forbid, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { existing } from '../storage/storages.ts';
import { locate, needVolumeAccess } from '../storage/volumes.ts';
import { undoable } from '../vm/disks.ts';
import type { Subject } from '../vm/permissions.ts';
import { needSpace } from '../vm/permissions.ts';
import { checkSshKeys } from '../vm/settings.ts';
import type { Config } from '../vm/state.ts';
import { abbreviationOf, registerVm, save, unregisterVm } from '../vm/vm.ts';
import { systemIn } from './archive.ts';
import { mountsOf, mountType, newVolumeRequest, nicsOf, parseKey, parseMount, printMount, printNic } from './config.ts';
import { needContainerKeys } from './permissions.ts';
import { normaliseKey } from './update.ts';
import { checkMountable, provideMount } from './volumes.ts';

export interface NewContainer extends Subject {
  template: string;
  storage: string;
  login: { password?: string; keys?: string };
}

export const NESTING_WARNING = 'Systemd 257 detected. You may need to enable nesting.';

export function checkIdFree({ cluster }: Job, vmid: number): void {
  const rival = cluster.vms.get(vmid);
  if (rival) fail(`${abbreviationOf(rival)} ${vmid} already exists on node '${rival.node}'`);
}

export function needNewId({ caller, cluster }: Job, { vmid, pool }: Subject): void {
  if (pool) cluster.access.pool(pool);
  if (!caller.has(`/vms/${vmid}`, 'VM.Allocate') && !(pool && caller.has(`/pool/${pool}`, 'VM.Allocate'))) forbid();
}

/** Checks a create and takes the id. The returned function does the rest, which is a task's work. */
export function reserveContainer(job: Job, request: NewContainer, given: Config): (worker: Job) => Promise<void> {
  const { cluster, caller } = job;
  const { vmid, pool, template, login } = request;
  const { unprivileged = cluster.release.major >= 9 ? '1' : '0', ...rest } = given;
  checkIdFree(job, vmid);
  if (login.keys) checkSshKeys(encodeURIComponent(login.keys));
  needNewId(job, request);
  if (unprivileged !== '1' && cluster.release.major >= 9) caller.need('/', 'Sys.Modify');
  needContainerKeys(job, request, { unprivileged }, rest);
  needVolumeAccess(job, template);
  if (!rest.rootfs && mountsOf(rest).length > 0) fail("mount points configured, but 'rootfs' not set - aborting");
  const settings: Config = { rootfs: `${request.storage}:4`, ...rest };
  for (const [, mount] of mountsOf(settings).filter(([, each]) => mountType(each) === 'volume')) {
    const id = newVolumeRequest(mount)?.storage ?? locate(job, mount.volume).store.storage.id;
    if (!cluster.storages.store(id, job.node).storage.content.includes('rootdir'))
      rejectParams({ storage: `storage '${id}' does not support container directories` });
    needSpace(job, id);
  }
  for (const [key, value] of Object.entries(settings)) settings[key] = normaliseKey(job, key, value);
  if (unprivileged === '1') settings.unprivileged = '1';

  const container = registerVm(job, vmid, { lock: 'create' }, { rawLines: [] });
  return async (worker) => {
    try {
      container.config = await build(worker, request, settings);
    } catch (error) {
      unregisterVm(cluster, vmid);
      fail(`unable to create CT ${vmid} - ${describe(error)}`);
    }
    save(cluster, container);
    if (pool) cluster.access.pool(pool).vms.add(vmid);
  };
}

function build(job: Job, { vmid, template, login }: NewContainer, settings: Config): Promise<Config> {
  return undoable(job, async (made) => {
    await job.work();
    const { archive = Buffer.alloc(0) } = existing(locate(job, template)).data;
    const config: Config = { arch: 'amd64', hostname: `CT${vmid}`, memory: '512', swap: '512', ...settings };
    for (const [key, given] of mountsOf(settings)) {
      const mount = await provideMount(job, vmid, given);
      if (mount !== given) made.push(mount.volume);
      checkMountable(job, mount);
      config[key] = printMount(mount);
    }
    const system =
      (await systemIn(archive)) ??
      fail("command 'lxc-usernsexec -m u:0:100000:65536 -- tar xpf -' failed: exit code 2");
    const root = locate(job, parseMount('rootfs', config.rootfs).volume);
    root.store.write(existing(root), { ...existing(root).data, system: { hasSystemd: system.hasSystemd, login } });
    if (system.hasSystemd && parseKey('features', config.features).nesting !== '1') job.warn(NESTING_WARNING);
    for (const [key, nic] of nicsOf(config))
      config[key] = printNic(system.isOci ? { 'host-managed': '1', ...nic } : nic);
    const application = system.isOci && { entrypoint: '/entrypoint', cmode: 'console', env: 'PATH=/usr/bin:/bin' };
    return { ...config, ...application, ostype: settings.ostype === 'unmanaged' ? 'unmanaged' : system.ostype };
  });
}
