import { shownContainerConfig } from '../container/config.ts';
import { fail } from '../errors.ts';
import { snapshotName } from '../schema/formats.ts';
import { flag, oneOf, required, text } from '../schema/spec.ts';
import { startTask } from '../tasks.ts';
import { shownConfig } from '../vm/config.ts';
import { requestStart } from '../vm/ha.ts';
import { localVolumes } from '../vm/migrate.ts';
import { deleteSnapshot, hasFeature, listSnapshots, rollBack, snapshotOf, takeSnapshot } from '../vm/snapshots.ts';
import { checkUnlocked, loadContainer, loadVm, save, withVmLock } from '../vm/vm.ts';
import { containerRoute, type Route, vmRoute } from './route.ts';

function routesFor(isContainer: boolean): Route[] {
  const [guestRoute, load, tool] = isContainer ? [containerRoute, loadContainer, 'vz'] : [vmRoute, loadVm, 'qm'];
  return [
    guestRoute('GET /snapshot', 'VM.Audit', {}, (job, { vmid }) => listSnapshots(load(job, vmid))),
    guestRoute(
      'POST /snapshot',
      'VM.Snapshot',
      { snapname: required(snapshotName), description: text, ...(isContainer ? {} : { vmstate: flag }) },
      (job, params) => {
        const name = params.text('snapname');
        if (name === 'current' || (isContainer ? name === 'vzdump' : name.toLowerCase() === 'pending'))
          fail(`unable to use snapshot name '${name}' (reserved name)`);
        return startTask(job, `${tool}snapshot`, params.vmid, (worker) =>
          takeSnapshot(worker, params.vmid, name, params.optional('description'), params.flag('vmstate')),
        );
      },
    ),
    guestRoute('DELETE /snapshot/{snapname}', 'VM.Snapshot', { force: flag }, (job, params) =>
      startTask(job, `${tool}delsnapshot`, params.vmid, (worker) =>
        deleteSnapshot(worker, params.vmid, params.text('snapname')),
      ),
    ),
    guestRoute('GET /snapshot/{snapname}/config', 'VM.Snapshot VM.Snapshot.Rollback VM.Audit', {}, (job, params) =>
      (isContainer ? shownContainerConfig : shownConfig)(snapshotOf(load(job, params.vmid), params.text('snapname'))),
    ),
    guestRoute('PUT /snapshot/{snapname}/config', 'VM.Snapshot', { description: text }, (job, params) =>
      withVmLock(job, params.vmid, () => {
        const vm = load(job, params.vmid);
        checkUnlocked(vm);
        const snapshot = snapshotOf(vm, params.text('snapname'));
        const description = params.optional('description')?.trimEnd();
        if (description) snapshot.description = description;
        else if (description === '') delete snapshot.description;
        save(job.cluster, vm);
      }),
    ),
    guestRoute(
      'POST /snapshot/{snapname}/rollback',
      'VM.Snapshot VM.Snapshot.Rollback',
      { start: flag },
      (job, params) =>
        startTask(job, `${tool}rollback`, params.vmid, async (worker) => {
          await rollBack(worker, params.vmid, params.text('snapname'));
          if (params.flag('start') && !load(worker, params.vmid).process) requestStart(worker, params.vmid);
        }),
    ),
    guestRoute(
      'GET /feature',
      'VM.Audit',
      { feature: required(oneOf('snapshot clone copy')), snapname: snapshotName },
      (job, params) => {
        const vm = load(job, params.vmid);
        const name = params.optional('snapname');
        const supported = hasFeature(job, name ? snapshotOf(vm, name) : vm.config, params.text('feature'), name);
        return {
          hasFeature: Number(supported),
          nodes: isContainer
            ? undefined
            : localVolumes(job, vm).length > 0
              ? [job.node]
              : [...job.cluster.nodes.keys()],
        };
      },
    ),
  ];
}

export const snapshotRoutes: Route[] = [...routesFor(false), ...routesFor(true)];
