import { forbid, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { DRIVE_OPTIONS, UNUSED_OPTIONS } from '../schema/drive-options.ts';
import * as formats from '../schema/formats.ts';
import { each, flag, integer, matching, oneOf, required, type Specs, text } from '../schema/spec.ts';
import { VM_OPTIONS } from '../schema/vm-options.ts';
import { awaitBriefly, forkTask, startTask } from '../tasks.ts';
import { prepareClone } from '../vm/clone.ts';
import { generateSeed, listCloudInit, rebuildCloudInit } from '../vm/cloud-init.ts';
import { shownConfig } from '../vm/config.ts';
import { reserveVm } from '../vm/create.ts';
import { prepareDestroy } from '../vm/destroy.ts';
import { type DiskRef, prepareMove, prepareReassign, prepareTemplate, resizeDisk } from '../vm/disk-tasks.ts';
import { addHaResource, requestStart } from '../vm/ha.ts';
import { listPending } from '../vm/pending.ts';
import { snapshotOf } from '../vm/snapshots.ts';
import { nodeEntry } from '../vm/status.ts';
import { prepareUpdate } from '../vm/update.ts';
import { checkUnlocked, loadVm, save, withVmLock } from '../vm/vm.ts';
import { type Params, type Route, route, vmRoute } from './route.ts';

const driveSlot = oneOf(Object.keys(DRIVE_OPTIONS).join(' '));
const volumeSlot = oneOf(Object.keys({ ...DRIVE_OPTIONS, ...UNUSED_OPTIONS }).join(' '));
const ANY_CONFIG_PRIVILEGE = 'Disk CDROM CPU Memory Network HWType Options Cloudinit'.replace(/\w+/g, 'VM.Config.$&');

export const CREATE_PARAMS: Specs = {
  ...VM_OPTIONS,
  vmid: required(formats.vmId),
  pool: formats.poolId,
  bwlimit: integer(0),
  ...each('storage import-working-storage', formats.storageId),
  ...each('start ha-managed', flag),
};

const UPDATE_PARAMS: Specs = {
  ...VM_OPTIONS,
  ...each('delete revert', formats.configIds),
  digest: formats.digest,
  force: { ...flag, requires: 'delete' },
  skiplock: flag,
};

export function skipsLock(job: Job, params: Params): boolean {
  if (params.flag('skiplock')) job.caller.needRootFor('skiplock');
  return params.flag('skiplock');
}

function create(job: Job, params: Params): string {
  const { vmid } = params;
  const pool = params.optional('pool');
  const start = params.flag('start');
  if (params.flag('ha-managed')) job.caller.need('/', 'Sys.Console');
  if (start) job.caller.needOnVm(vmid, pool, 'VM.PowerMgmt');
  const build = reserveVm(job, { vmid, pool }, params.among(VM_OPTIONS));
  return startTask(job, 'qmcreate', vmid, async (worker) => {
    await build(worker);
    if (params.flag('ha-managed')) addHaResource(job.cluster, vmid, start ? 'started' : 'stopped');
    if (!start) return;
    worker.log('Execute autostart');
    requestStart(worker, vmid);
  });
}

function readConfig(job: Job, params: Params): unknown {
  const vm = loadVm(job, params.vmid);
  const snapshot = params.optional('snapshot');
  let config = snapshot ? snapshotOf(vm, snapshot) : vm.config;
  if (!snapshot && !params.flag('current')) {
    config = { ...config, ...vm.pending };
    for (const key of vm.deletes.keys()) delete config[key];
  }
  return { ...shownConfig(config), digest: vm.digest };
}

function update(job: Job, params: Params): (worker: Job) => Promise<void> {
  return prepareUpdate(job, params.vmid, {
    settings: params.among(VM_OPTIONS),
    delete: params.optional('delete'),
    revert: params.optional('revert'),
    digest: params.optional('digest'),
    force: params.flag('force'),
    skiplock: params.flag('skiplock'),
  });
}

function clone(job: Job, params: Params): string {
  const newid = Number(params.text('newid'));
  const pool = params.optional('pool');
  if (!job.caller.has(`/vms/${newid}`, 'VM.Allocate') && !(pool && job.caller.has(`/pool/${pool}`, 'VM.Allocate')))
    forbid();
  const work = prepareClone(job, params.vmid, {
    ...params.among(each('name description storage format target', text)),
    newid,
    pool,
    snapshot: params.optional('snapname'),
    full: params.optional('full') === undefined ? undefined : params.flag('full'),
    bwlimit: params.number('bwlimit'),
  });
  return startTask(job, 'qmclone', params.vmid, work);
}

function diskRef(params: Params): DiskRef {
  return { vmid: params.vmid, slot: params.text('disk'), digest: params.optional('digest') };
}

function moveDisk(job: Job, params: Params): string {
  const from = diskRef(params);
  const storage = params.optional('storage');
  const vmid = params.number('target-vmid');
  const refuse = (problem: string): never => rejectParams({ 'target-vmid': problem, storage: problem });
  if (storage && vmid) refuse("either set 'storage' or 'target-vmid', but not both");
  if (storage) {
    const move = { storage, format: params.optional('format'), bwlimit: params.number('bwlimit') };
    return startTask(
      job,
      'qmmove',
      from.vmid,
      prepareMove(job, from, { ...move, deleteSource: params.flag('delete') }),
    );
  }
  if (!vmid) return refuse("both 'storage' and 'target-vmid' missing, either needs to be set");
  job.caller.need(`/vms/${vmid}`, 'VM.Config.Disk');
  if (vmid === from.vmid) rejectParams({ 'target-vmid': 'must be different than source VMID to reassign disk' });
  const to = { vmid, slot: params.optional('target-disk') ?? from.slot, digest: params.optional('target-digest') };
  return startTask(job, 'qmmove', `${from.vmid}-${from.slot}>${vmid}-${to.slot}`, prepareReassign(job, from, to));
}

export const vmRoutes: Route[] = [
  vmRoute('GET /config', 'VM.Audit', { current: flag, snapshot: formats.snapshotName }, readConfig),
  vmRoute('GET /pending', 'VM.Audit', {}, (job, { vmid }) => listPending(loadVm(job, vmid))),
  vmRoute('PUT /config', ANY_CONFIG_PRIVILEGE, UPDATE_PARAMS, (job, params) => update(job, params)(job)),
  vmRoute(
    'POST /config',
    ANY_CONFIG_PRIVILEGE,
    { ...UPDATE_PARAMS, background_delay: integer(1, 30), 'import-working-storage': formats.storageId },
    (job, params) => {
      const task = forkTask(job, 'qmconfig', params.vmid, update(job, params));
      return awaitBriefly(job, task, params.number('background_delay'), `failed to update VM ${params.vmid}: `);
    },
  ),
  vmRoute('PUT /unlink', 'VM.Config.Disk', { idlist: required(formats.configIds), force: flag }, (job, params) =>
    prepareUpdate(job, params.vmid, { settings: {}, delete: params.text('idlist'), force: params.flag('force') })(job),
  ),
  route('GET /nodes/{node}/qemu', { params: { full: flag } }, ({ cluster, node, caller }, params) =>
    [...cluster.vms.values()]
      .filter((vm) => vm.node === node && !vm.container && caller.has(`/vms/${vm.id}`, 'VM.Audit'))
      .map((vm) => nodeEntry(cluster, vm, params.flag('full'))),
  ),
  route('POST /nodes/{node}/qemu', { params: CREATE_PARAMS }, create),
  vmRoute('DELETE', 'VM.Allocate', each('purge destroy-unreferenced-disks skiplock', flag), (job, params) => {
    const options = { purge: params.flag('purge'), unreferenced: params.flag('destroy-unreferenced-disks') };
    const work = prepareDestroy(job, params.vmid, { ...options, skiplock: skipsLock(job, params) });
    return startTask(job, 'qmdestroy', params.vmid, work);
  }),
  vmRoute(
    'POST /clone',
    'VM.Clone',
    {
      newid: required(formats.vmId),
      name: formats.dnsName,
      description: text,
      pool: formats.poolId,
      snapname: formats.snapshotName,
      full: flag,
      storage: formats.storageId,
      format: formats.imageFormat,
      target: formats.nodeName,
      bwlimit: integer(0),
    },
    clone,
  ),
  vmRoute('POST /template', 'VM.Allocate', { disk: driveSlot }, (job, params) =>
    startTask(job, 'qmtemplate', params.vmid, prepareTemplate(job, params.vmid, params.optional('disk'))),
  ),
  vmRoute(
    'PUT /resize',
    'VM.Config.Disk',
    {
      disk: required(driveSlot),
      size: required(matching(/\+?\d+(\.\d+)?[KMGT]?/)),
      digest: formats.digest,
      skiplock: flag,
    },
    (job, params) => {
      const skiplock = skipsLock(job, params);
      return startTask(job, 'resize', params.vmid, (worker) =>
        resizeDisk(worker, diskRef(params), params.text('size'), skiplock),
      );
    },
  ),
  vmRoute(
    'POST /move_disk',
    'VM.Config.Disk',
    {
      disk: required(volumeSlot),
      storage: formats.storageId,
      format: formats.imageFormat,
      delete: flag,
      bwlimit: integer(0),
      'target-vmid': formats.vmId,
      'target-disk': volumeSlot,
      ...each('digest target-digest', formats.digest),
    },
    moveDisk,
  ),
  vmRoute('GET /cloudinit', 'VM.Audit', {}, (job, { vmid }) => listCloudInit(loadVm(job, vmid))),
  vmRoute('PUT /cloudinit', 'VM.Config.Cloudinit', {}, (job, { vmid }) =>
    withVmLock(job, vmid, async () => {
      const vm = loadVm(job, vmid);
      checkUnlocked(vm);
      await rebuildCloudInit(job, vm);
      save(job.cluster, vm);
    }),
  ),
  vmRoute('GET /cloudinit/dump', 'VM.Audit', { type: required(oneOf('user network meta')) }, (job, params) => {
    const type = params.text('type');
    return generateSeed(loadVm(job, params.vmid))[type === 'network' ? 'network-config' : `${type}-data`];
  }),
];
