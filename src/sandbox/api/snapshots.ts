import { fail } from '../errors.ts';
import { snapshotName } from '../schema/formats.ts';
import { flag, oneOf, required, text } from '../schema/spec.ts';
import { startTask } from '../tasks.ts';
import { shownConfig } from '../vm/config.ts';
import { requestStart } from '../vm/ha.ts';
import { localVolumes } from '../vm/migrate.ts';
import { deleteSnapshot, hasFeature, listSnapshots, rollBack, snapshotOf, takeSnapshot } from '../vm/snapshots.ts';
import { checkUnlocked, loadVm, save, withVmLock } from '../vm/vm.ts';
import { type Route, vmRoute } from './route.ts';

export const snapshotRoutes: Route[] = [
  vmRoute('GET /snapshot', 'VM.Audit', {}, (job, { vmid }) => listSnapshots(loadVm(job, vmid))),
  vmRoute(
    'POST /snapshot',
    'VM.Snapshot',
    { snapname: required(snapshotName), description: text, vmstate: flag },
    (job, params) => {
      const name = params.text('snapname');
      if (name === 'current' || name.toLowerCase() === 'pending')
        fail(`unable to use snapshot name '${name}' (reserved name)`);
      return startTask(job, 'qmsnapshot', params.vmid, (worker) =>
        takeSnapshot(worker, params.vmid, name, params.optional('description'), params.flag('vmstate')),
      );
    },
  ),
  vmRoute('DELETE /snapshot/{snapname}', 'VM.Snapshot', { force: flag }, (job, params) =>
    startTask(job, 'qmdelsnapshot', params.vmid, (worker) =>
      deleteSnapshot(worker, params.vmid, params.text('snapname')),
    ),
  ),
  vmRoute('GET /snapshot/{snapname}/config', 'VM.Snapshot VM.Snapshot.Rollback VM.Audit', {}, (job, params) =>
    shownConfig(snapshotOf(loadVm(job, params.vmid), params.text('snapname'))),
  ),
  vmRoute('PUT /snapshot/{snapname}/config', 'VM.Snapshot', { description: text }, (job, params) =>
    withVmLock(job, params.vmid, () => {
      const vm = loadVm(job, params.vmid);
      checkUnlocked(vm);
      const snapshot = snapshotOf(vm, params.text('snapname'));
      const description = params.optional('description')?.trimEnd();
      if (description) snapshot.description = description;
      else if (description === '') delete snapshot.description;
      save(job.cluster, vm);
    }),
  ),
  vmRoute('POST /snapshot/{snapname}/rollback', 'VM.Snapshot VM.Snapshot.Rollback', { start: flag }, (job, params) =>
    startTask(job, 'qmrollback', params.vmid, async (worker) => {
      await rollBack(worker, params.vmid, params.text('snapname'));
      if (params.flag('start') && !loadVm(worker, params.vmid).process) requestStart(worker, params.vmid);
    }),
  ),
  vmRoute(
    'GET /feature',
    'VM.Audit',
    { feature: required(oneOf('snapshot clone copy')), snapname: snapshotName },
    (job, params) => {
      const vm = loadVm(job, params.vmid);
      const name = params.optional('snapname');
      const supported = hasFeature(job, name ? snapshotOf(vm, name) : vm.config, params.text('feature'), name);
      return {
        hasFeature: Number(supported),
        nodes: localVolumes(job, vm).length > 0 ? [job.node] : [...job.cluster.nodes.keys()],
      };
    },
  ),
];
