import { Refusal } from '../../../schema/problem.ts';
import type { Snapshot, SnapshotReference, SnapshotService } from '../../objects.ts';
import { withGrace } from '../../shared/grace.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { configById, isSameVm, type VmConfig, vmPath } from '../cluster/vms.ts';
import { path } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { flagOf, rowsOf, textOf } from '../wire/values.ts';

const NAME = /^(?!(current|pending)$)[a-z][\w-]{1,39}$/i;

export function snapshotService(cluster: Cluster): SnapshotService {
  const { api } = cluster;
  const vmOf = async ({ vmId, vmUuid }: SnapshotReference, signal: AbortSignal): Promise<VmConfig | undefined> => {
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
    };
  };

  return {
    async create(request, { signal }) {
      const { name, description, memory } = request;
      if (!NAME.test(name)) {
        throw new Refusal({
          path: ['name'],
          message:
            'Proxmox VE takes a snapshot name of 2 to 40 letters, digits, "_" and "-", with a letter first, other than "current" and "pending".',
        });
      }
      const vm = await existingVm(request, signal);
      const params = { snapname: name, description: description || undefined, vmstate: memory || undefined };
      const task = { node: vm.node, id: vm.id, types: ['qmsnapshot'] };
      await perform(
        api,
        { method: 'POST', path: vmPath(vm, '/snapshot'), params, task, doneIf: /already used/ },
        signal,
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
    async describe(reference, description, { signal }) {
      const at = vmPath(await existingVm(reference, signal), path`/snapshot/${reference.name}/config`);
      await perform(api, { method: 'PUT', path: at, params: { description } }, signal);
    },
    async delete(reference, { signal }) {
      const vm = await vmOf(reference, signal);
      if (!vm || !(await snapshotOf(vm, reference.name, signal))) return;
      const task = { node: vm.node, id: vm.id, types: ['qmdelsnapshot'] };
      await perform(
        api,
        { method: 'DELETE', path: vmPath(vm, path`/snapshot/${reference.name}`), task, doneIf: /does not exist/ },
        signal,
      );
    },
  };
}
