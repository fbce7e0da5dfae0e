import type { VmSpec } from '../../../guests/vm/spec.ts';
import type { Problem } from '../../../schema/problem.ts';
import type { Snapshot, SnapshotReference, SnapshotService } from '../../objects.ts';
import { withGrace } from '../../shared/waiting.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { holdsFiles, storageNamed } from '../cluster/storage.ts';
import { configById, isSameVm, snapshotNames, type VmConfig, vmPath } from '../cluster/vms.ts';
import { UNUSED_KEY, volumesIn } from '../volumes/names.ts';
import { path } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { flagOf, rowOf, rowsOf, textOf } from '../wire/values.ts';

const NAME = /^(?!(current|pending)$)[a-z][\w-]{1,39}$/i;

const NOT_OF_TEMPLATE: Problem = {
  path: ['vm'],
  message: 'Proxmox VE takes no snapshot of a template. Name another VM.',
};
const RAW_TPM =
  "The state of the VM's TPM is a raw file, which holds no snapshots. Move its disks to LVM-thin, ZFS or Ceph. From Proxmox VE 9.1 on, another file storage serves too.";

function cannotHold(what: string): string {
  return `${what} cannot hold snapshots, as no raw file, VMDK, host device or plain LVM volume can. Use format = "qcow2", or another storage.`;
}

function whyNoSnapshots({ id, running }: VmConfig): string {
  const [key] =
    volumesIn(running).find(([each, volume]) => !UNUSED_KEY.test(each) && /\.(raw|vmdk)$/.test(volume)) ?? [];
  return key === 'tpmstate0' ? RAW_TPM : cannotHold(key ? `The disk ${key} of VM ${id}` : `A disk of VM ${id}`);
}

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
    async check(request, { signal }) {
      const vm = await existingVm(request, signal);
      if (vm.stored.flag('template')) return [NOT_OF_TEMPLATE];
      const answer = rowOf(await api.get(vmPath(vm, '/feature'), { feature: 'snapshot' }, signal));
      return flagOf(answer.hasFeature) ? [] : [{ path: ['vm'], message: whyNoSnapshots(vm) }];
    },

    async checkPlanned({ desired }, _memory, { signal }) {
      const { vm, disks } = desired as VmSpec;
      if (vm.template) return [NOT_OF_TEMPLATE];
      const node = vm.host || ((await cluster.onlineNodes(signal))[0] ?? '');
      const takesTpm = !vm.tpm || (await cluster.isAtLeast(9, 1, signal));
      for (const [slot, { kind, storage: named, format, attach }] of Object.entries(disks)) {
        const storage =
          kind === 'volume' && !attach
            ? await storageNamed(cluster, node, named || cluster.defaultStorage, signal)
            : undefined;
        const isFile = storage && holdsFiles(storage);
        if (kind === 'device' || (isFile && ['raw', 'vmdk'].includes(format)))
          return [{ path: ['vm'], message: cannotHold(`Its disk ${slot}`) }];
        if (isFile && !takesTpm) return [{ path: ['vm'], message: RAW_TPM }];
      }
      return [];
    },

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
        throw new Error(whyNoSnapshots(vm));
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
