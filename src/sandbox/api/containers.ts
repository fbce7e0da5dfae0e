import { makeContainerTemplate, prepareContainerClone } from '../container/clone.ts';
import { shownContainerConfig } from '../container/config.ts';
import { reserveContainer } from '../container/create.ts';
import { prepareContainerDestroy } from '../container/destroy.ts';
import { migrateContainer } from '../container/migrate.ts';
import { startContainer, stopContainer } from '../container/power.ts';
import { containerEntry, containerInterfaces } from '../container/status.ts';
import { listContainerPending, updateContainer } from '../container/update.ts';
import { prepareMountHandover, prepareMountMove, prepareResize } from '../container/volumes.ts';
import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { CONTAINER_OPTIONS, MOUNT_OPTIONS } from '../schema/container-options.ts';
import * as formats from '../schema/formats.ts';
import { each, flag, integer, matching, oneOf, required, splitList, text, upTo } from '../schema/spec.ts';
import { startTask } from '../tasks.ts';
import { haStatusOf, isHaManaged, startHaTask } from '../vm/ha.ts';
import { snapshotOf } from '../vm/snapshots.ts';
import { loadContainer } from '../vm/vm.ts';
import type { Params, Route } from './route.ts';
import { containerRoute, route } from './route.ts';

const ANY_CONFIG_PRIVILEGE = 'Disk CPU Memory Network Options'.replace(/\w+/g, 'VM.Config.$&');
const mountKey = oneOf(Object.keys(MOUNT_OPTIONS).join(' '));

function create(job: Job, params: Params): string {
  const { vmid } = params;
  const login = { password: params.optional('password'), keys: params.optional('ssh-public-keys') };
  const request = {
    vmid,
    pool: params.optional('pool'),
    template: params.text('ostemplate'),
    storage: params.optional('storage') ?? 'local',
    login,
  };
  const build = reserveContainer(job, request, params.among(CONTAINER_OPTIONS));
  return startTask(job, 'vzcreate', vmid, async (worker) => {
    await build(worker);
    if (params.flag('start')) start(worker, params);
  });
}

function readConfig(job: Job, params: Params): unknown {
  const container = loadContainer(job, params.vmid);
  const snapshot = params.optional('snapshot');
  const config = { ...(snapshot ? snapshotOf(container, snapshot) : container.config) };
  if (!snapshot && !params.flag('current')) {
    for (const key of container.deletes.keys()) delete config[key];
    Object.assign(
      config,
      Object.fromEntries(Object.entries(container.pending).filter(([key]) => !container.deletes.has(key))),
    );
  }
  const lxc = container.container?.rawLines;
  return { ...shownContainerConfig(config), lxc: lxc?.length ? lxc : undefined, digest: container.digest };
}

function start(job: Job, { vmid }: Params): string {
  if (loadContainer(job, vmid).process) fail(`CT ${vmid} already running`);
  if (isHaManaged(job.cluster, vmid)) return startHaTask(job, 'start', vmid, { state: 'started' });
  return startTask(job, 'vzstart', vmid, (worker) => startContainer(worker, vmid));
}

function stop(job: Job, params: Params, type: string, seconds: number): string {
  const { vmid } = params;
  if (!loadContainer(job, vmid).process) fail(`CT ${vmid} not running`);
  if (isHaManaged(job.cluster, vmid)) return startHaTask(job, 'stop', vmid, { state: 'stopped', stopSeconds: seconds });
  return startTask(job, type, vmid, (worker) => {
    for (const task of params.flag('overrule-shutdown') ? job.cluster.tasks.about(vmid) : [])
      if (task.type === 'vzshutdown') task.interrupt();
    return stopContainer(worker, vmid, { seconds, force: params.flag('forceStop') });
  });
}

function reboot(job: Job, params: Params): string {
  const { vmid } = params;
  if (!loadContainer(job, vmid).process) fail(`VM ${vmid} not running`);
  return startTask(job, 'vzreboot', vmid, async (worker) => {
    await stopContainer(worker, vmid, { seconds: params.number('timeout') ?? 60 });
    await startContainer(worker, vmid);
  });
}

function moveVolume(job: Job, params: Params): string {
  const from = { vmid: params.vmid, key: params.text('volume'), digest: params.optional('digest') };
  const vmid = params.number('target-vmid');
  if (!vmid)
    return startTask(
      job,
      'move_volume',
      from.vmid,
      prepareMountMove(job, from, params.text('storage'), params.flag('delete')),
    );
  const to = { vmid, key: params.optional('target-volume') ?? from.key, digest: undefined };
  return startTask(
    job,
    'move_volume',
    `${from.vmid}-${from.key}>${vmid}-${to.key}`,
    prepareMountHandover(job, from, to),
  );
}

function migrate(job: Job, params: Params): string {
  const [{ vmid }, target] = [params, params.text('target')];
  if (target === job.node) rejectParams({ target: 'target is local node.' });
  job.cluster.node(target);
  if (loadContainer(job, vmid).process && !params.flag('online') && !params.flag('restart'))
    fail("can't migrate running container without --online or --restart");
  if (isHaManaged(job.cluster, vmid)) return startHaTask(job, 'migrate', vmid, { migrateTo: target });
  const pairs = splitList(params.optional('target-storage')).map((entry) => entry.split(':').reverse());
  const storageFor = (source: string): string => pairs.find(([, from = source]) => from === source)?.[0] ?? source;
  return startTask(job, 'vzmigrate', vmid, (worker) =>
    migrateContainer(worker, vmid, { target, restart: params.flag('restart'), storageFor }),
  );
}

function clone(job: Job, params: Params): string {
  const work = prepareContainerClone(job, params.vmid, {
    ...params.among(each('hostname description pool storage target', text)),
    vmid: Number(params.text('newid')),
    snapshot: params.optional('snapname'),
    full: params.optional('full') === undefined ? undefined : params.flag('full'),
  });
  return startTask(job, 'vzclone', params.vmid, work);
}

export const containerRoutes: Route[] = [
  route('GET /nodes/{node}/lxc', {}, ({ cluster, node, caller }) =>
    [...cluster.vms.values()]
      .filter((vm) => vm.node === node && vm.container && caller.has(`/vms/${vm.id}`, 'VM.Audit'))
      .map((container) => containerEntry(cluster, container)),
  ),
  route(
    'POST /nodes/{node}/lxc',
    {
      params: {
        ...CONTAINER_OPTIONS,
        vmid: required(formats.vmId),
        ostemplate: required(upTo(255)),
        password: { ...text, minLength: 5 },
        'ssh-public-keys': text,
        pool: formats.poolId,
        storage: formats.storageId,
        start: flag,
      },
    },
    create,
  ),
  route('GET /nodes/{node}/aplinfo', {}, () => []),
  containerRoute('GET /pending', 'VM.Audit', {}, (job, { vmid }) => listContainerPending(loadContainer(job, vmid))),
  containerRoute('GET /config', 'VM.Audit', { current: flag, snapshot: formats.snapshotName }, readConfig),
  containerRoute(
    'PUT /config',
    ANY_CONFIG_PRIVILEGE,
    { ...CONTAINER_OPTIONS, ...each('delete revert', formats.configIds), digest: formats.digest },
    (job, params) =>
      updateContainer(job, params.vmid, {
        settings: params.among(CONTAINER_OPTIONS),
        deleted: splitList(params.optional('delete')),
        reverted: splitList(params.optional('revert')),
        digest: params.optional('digest'),
      }),
  ),
  containerRoute('GET /status/current', 'VM.Audit', {}, (job, { vmid }) => ({
    ...containerEntry(job.cluster, loadContainer(job, vmid)),
    ha: haStatusOf(job.cluster, vmid),
  })),
  containerRoute('GET /interfaces', 'VM.Audit', {}, (job, { vmid }) =>
    containerInterfaces(job.cluster, loadContainer(job, vmid)),
  ),
  containerRoute('POST /status/start', 'VM.PowerMgmt', {}, start),
  containerRoute('POST /status/stop', 'VM.PowerMgmt', { 'overrule-shutdown': flag }, (job, params) =>
    stop(job, params, 'vzstop', 0),
  ),
  containerRoute('POST /status/shutdown', 'VM.PowerMgmt', { forceStop: flag, timeout: integer(0) }, (job, params) =>
    stop(job, params, 'vzshutdown', params.number('timeout') ?? 60),
  ),
  containerRoute('POST /status/reboot', 'VM.PowerMgmt', { timeout: integer(0) }, reboot),
  containerRoute('DELETE', 'VM.Allocate', each('purge destroy-unreferenced-disks', flag), (job, params) => {
    const options = { purge: params.flag('purge'), unreferenced: params.flag('destroy-unreferenced-disks') };
    return startTask(job, 'vzdestroy', params.vmid, prepareContainerDestroy(job, params.vmid, options));
  }),
  containerRoute(
    'POST /clone',
    'VM.Clone',
    {
      newid: required(formats.vmId),
      hostname: formats.dnsName,
      description: text,
      pool: formats.poolId,
      snapname: formats.snapshotName,
      full: flag,
      storage: formats.storageId,
      target: formats.nodeName,
    },
    clone,
  ),
  containerRoute('POST /template', 'VM.Allocate', {}, (job, { vmid }) => makeContainerTemplate(job, vmid)),
  containerRoute(
    'PUT /resize',
    'VM.Config.Disk',
    { disk: required(mountKey), size: required(matching(/\+?\d+(\.\d+)?[KMGT]?/)), digest: formats.digest },
    (job, params) => {
      const mount = { vmid: params.vmid, key: params.text('disk'), digest: params.optional('digest') };
      return startTask(job, 'resize', params.vmid, prepareResize(job, mount, params.text('size')));
    },
  ),
  containerRoute(
    'POST /move_volume',
    'VM.Config.Disk',
    {
      volume: required(mountKey),
      storage: formats.storageId,
      delete: flag,
      digest: formats.digest,
      'target-vmid': formats.vmId,
      'target-volume': mountKey,
    },
    moveVolume,
  ),
  containerRoute(
    'POST /migrate',
    'VM.Migrate',
    { target: required(formats.nodeName), ...each('online restart', flag), 'target-storage': text, timeout: integer() },
    migrate,
  ),
];
