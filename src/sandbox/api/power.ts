import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { nodeName } from '../schema/formats.ts';
import { each, flag, integer, type Specs, text, upTo } from '../schema/spec.ts';
import { machine } from '../schema/vm-options.ts';
import { startTask } from '../tasks.ts';
import { agentEnabled } from '../vm/config.ts';
import { bootGuest } from '../vm/guest.ts';
import { haStatusOf, isHaManaged, requestStart, startHaTask } from '../vm/ha.ts';
import { stopVm } from '../vm/power.ts';
import type { QemuProcess, Vm } from '../vm/state.ts';
import { nodeEntry } from '../vm/status.ts';
import { checkUnlocked, findVm, loadVm, probeVm, withVmLock } from '../vm/vm.ts';
import { type Handler, type Params, type Route, vmRoute } from './route.ts';
import { skipsLock } from './vms.ts';

const timeout = integer(0);

/** Parameters that Proxmox's own tools use between nodes. */
const INTERNAL_START: Specs = { ...each('force-cpu targetstorage', text), stateuri: upTo(128), migratedfrom: nodeName };
const ROOT_ONLY = [...Object.keys(INTERNAL_START), 'keepActive'];

function powerRoute(verb: string, specs: Specs, handle: Handler): Route {
  return vmRoute(`POST /status/${verb}`, 'VM.PowerMgmt', specs, (job, params) => {
    skipsLock(job, params);
    for (const name of ROOT_ONLY) if ((params.optional(name) ?? '0') !== '0') job.caller.needRootFor(name);
    return handle(job, params);
  });
}

function processOf(vm: Vm): QemuProcess {
  return vm.process ?? fail(`VM ${vm.id} not running`);
}

/** A command to QEMU that leaves the process, and so the pending changes, as they are. */
function monitorRoute(verb: string, type: string, act: (process: QemuProcess, job: Job, vm: Vm) => void): Route {
  return powerRoute(verb, { skiplock: flag }, (job, params) => {
    processOf(probeVm(job, params.vmid));
    return startTask(job, type, params.vmid, (worker) =>
      withVmLock(worker, params.vmid, async () => {
        const vm = loadVm(worker, params.vmid);
        if (!params.flag('skiplock')) checkUnlocked(vm);
        await worker.work();
        act(processOf(vm), worker, vm);
      }),
    );
  });
}

function stop(job: Job, params: Params): string {
  const { vmid } = params;
  const overrule = params.flag('overrule-shutdown');
  if (isHaManaged(job.cluster, vmid)) {
    if (overrule) rejectParams({ 'overrule-shutdown': 'Not applicable for HA resources.' });
    return startHaTask(job, 'stop', vmid, { state: 'stopped', stopSeconds: 0 });
  }
  return startTask(job, 'qmstop', vmid, (worker) => {
    for (const task of overrule ? job.cluster.tasks.about(vmid) : []) {
      if (task.type !== 'qmshutdown' || task.exitStatus !== undefined) continue;
      worker.log(`overruled qmshutdown tasks: ${task.upid}`);
      task.interrupt();
    }
    return stopVm(worker, vmid, { skiplock: params.flag('skiplock') });
  });
}

function shutdown(job: Job, params: Params): string {
  const { vmid } = params;
  const force = params.flag('forceStop');
  const seconds = params.number('timeout');
  const paused = findVm(job, vmid)?.process?.paused === true;
  if (paused && !force) fail('VM is paused - cannot shutdown');
  if (isHaManaged(job.cluster, vmid)) return startHaTask(job, 'stop', vmid, { state: 'stopped', stopSeconds: seconds });
  const options = { graceful: !paused, force, seconds, skiplock: params.flag('skiplock') };
  return startTask(job, 'qmshutdown', vmid, (worker) => stopVm(worker, vmid, options));
}

function reboot(job: Job, params: Params): string {
  if (processOf(probeVm(job, params.vmid)).paused) fail('VM is paused - cannot shutdown');
  const options = { graceful: true, seconds: params.number('timeout'), thenStart: true };
  return startTask(job, 'qmreboot', params.vmid, (worker) => stopVm(worker, params.vmid, options));
}

export const powerRoutes: Route[] = [
  vmRoute('GET /status/current', 'VM.Audit', {}, (job, { vmid }) => {
    const vm = loadVm(job, vmid);
    const ha = haStatusOf(job.cluster, vmid);
    return { ...nodeEntry(job.cluster, vm, true), ha, agent: agentEnabled(vm.config) ? 1 : undefined };
  }),
  powerRoute('start', { ...INTERNAL_START, machine, timeout, skiplock: flag }, (job, params) =>
    requestStart(job, params.vmid, params.flag('skiplock')),
  ),
  powerRoute('stop', { ...each('keepActive overrule-shutdown skiplock', flag), migratedfrom: nodeName, timeout }, stop),
  powerRoute('shutdown', { ...each('forceStop keepActive skiplock', flag), timeout }, shutdown),
  powerRoute('reboot', { timeout }, reboot),
  monitorRoute('reset', 'qmreset', (process, job, vm) => {
    process.guest = bootGuest(job, vm);
  }),
  monitorRoute('suspend', 'qmpause', (process) => {
    process.paused = true;
  }),
  monitorRoute('resume', 'qmresume', (process) => {
    process.paused = false;
  }),
];
