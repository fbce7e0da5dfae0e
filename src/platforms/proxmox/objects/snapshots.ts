import type { Snapshot, SnapshotReference, SnapshotService } from '../../objects.ts';
import { withGrace } from '../../shared/waiting.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { configById, isSameVm, snapshotNames, type VmConfig, vmPath } from '../cluster/vms.ts';
import { path } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { flagOf, rowsOf, textOf } from '../wire/values.ts';

const NAME = /^(?!(current|pending)$)[a-z][\w-]{1,39}$/i;

export function snapshotService(cluster: Cluster): SnapshotService {
  const { api } = cluster;
  const vmOf = async (
    { vmId, vmUuid }: Omit<SnapshotReference, 'name'>,
    signal: AbortSignal,
  ): Promise<VmConfig | undefined> => {
    const vm = await configById(cluster, vmId, signal);
    return vm && isSameVm(vm, vmUuid) ? vm : undefined;
  };
  const existingVm = async (reference: SnapshotReference, signal: AbortSignal): Promise<VmConfig> =>
    (await vmOf(reference, signal)) ?? Promise.reject(new Error(`VM ${reference.vmId} is gone. Plan again.`));
  const snapshotOf = async (vm: VmConfig, name: string, signal: AbortSignal): Promise<Snapshot | undefined> => {
    const row = rowsOf(await api.get(vmPath(vm, '/snapshot'), {}, signal)).find((each) => each.name === name);
    if (!row || name === 'current') return undefined;
    return {
      vmId: vm.id,
      vmUuid: vm.uuid,
      name,
      description: textOf(row.description).trimEnd(),
      memory: flagOf(row.vmstate),
      mark: row.snaptime ? { taken: textOf(row.snaptime) } : undefined,
    };
  };

  return {
    checkName: (name) =>
      NAME.test(name)
        ? undefined
        : 'Proxmox VE takes a snapshot name of 2 to 40 letters, digits, "_" and "-", with a letter first, other than "current" and "pending".',
    async list(reference, { signal }) {
      const vm = await vmOf(reference, signal);
      return vm ? snapshotNames(api, vm, signal) : [];
    },
    async create(request, task) {
      const { signal } = task;
      const { name, description, memory } = request;
      const vm = await existingVm(request, signal);
      const params = { snapname: name, description: description || undefined, vmstate: memory || undefined };
      const kind = { node: vm.node, id: vm.id, types: ['qmsnapshot'] };
      await perform(
        api,
        { method: 'POST', path: vmPath(vm, '/snapshot'), params, task: kind, doneIf: /already used/ },
        task,
      ).catch((error) => {
        if (says(error, /already used/))
          throw new Error(`VM ${vm.id} has a snapshot "${name}" already. Choose another name, or import it.`);
        if (!says(error, /feature is not available/)) throw error;
        throw new Error(
          `VM ${vm.id} has a disk that cannot hold snapshots, such as a raw file or a host device. Use format = "qcow2", or another storage.`,
        );
      });
      const made = await withGrace(signal, (late) => snapshotOf(vm, name, late));
      return (
        made ?? Promise.reject(new Error(`Proxmox VE reported success, but VM ${vm.id} has no snapshot "${name}".`))
      );
    },
    async find(reference, { signal }) {
      const vm = await vmOf(reference, signal);
      return vm && snapshotOf(vm, reference.name, signal);
    },
    async describe(reference, description, task) {
      const at = vmPath(await existingVm(reference, task.signal), path`/snapshot/${reference.name}/config`);
      await perform(api, { method: 'PUT', path: at, params: { description } }, task);
    },
    async delete(reference, task) {
      const { signal } = task;
      const vm = await vmOf(reference, signal);
      if (!vm || !(await snapshotOf(vm, reference.name, signal))) return;
      const kind = { node: vm.node, id: vm.id, types: ['qmdelsnapshot'] };
      await perform(
        api,
        { method: 'DELETE', path: vmPath(vm, path`/snapshot/${reference.name}`), task: kind, doneIf: /does not exist/ },
        task,
      );
    },
  };
}
