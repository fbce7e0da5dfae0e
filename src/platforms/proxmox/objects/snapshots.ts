import type { Drive } from '../../../guests/spec.ts';
import { devicesIn } from '../../../guests/spec.ts';
import type { VmSpec } from '../../../guests/vm/spec.ts';
import type { Problem } from '../../../schema/problem.ts';
import { Refusal } from '../../../schema/problem.ts';
import type { Snapshot, SnapshotReference, SnapshotService } from '../../objects.ts';
import { flagOf, rowOf, rowsOf, textOf } from '../../shared/rows.ts';
import { withGrace } from '../../shared/waiting.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { holdsFiles, storageNamed } from '../cluster/storage.ts';
import { guestById, isSameVm, snapshotNames, titleOf, toolOf, type VmConfig, vmPath } from '../cluster/vms.ts';
import { UNUSED_KEY, volumesIn } from '../volumes/names.ts';
import { path } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';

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

const NO_MEMORY: Problem = { path: ['memory'], message: "A container's snapshot cannot hold its memory. Remove this." };
const OF_CONTAINERS =
  'A container has snapshots only with all its volumes on LVM-thin, ZFS, Btrfs or Ceph, and no host path.';

function whyNoSnapshots({ id, running, isContainer }: VmConfig): string {
  if (isContainer) return OF_CONTAINERS;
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
    const vm = await guestById(cluster, vmId, signal);
    return vm && isSameVm(vm, vmUuid) ? { ...vm, uuid: vmUuid } : undefined;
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
      if (vm.isContainer && request.memory) return [NO_MEMORY];
      if (vm.isContainer && request.name === 'vzdump')
        return [{ path: ['name'], message: 'Backups use this name. Choose another.' }];
      const answer = rowOf(await api.get(vmPath(vm, '/feature'), { feature: 'snapshot' }, signal));
      return flagOf(answer.hasFeature) ? [] : [{ path: ['vm'], message: whyNoSnapshots(vm) }];
    },

    async checkPlanned({ type, desired }, memory, { signal }) {
      const { vm, disks } = desired as VmSpec;
      if (vm.template) return [NOT_OF_TEMPLATE];
      const node = vm.host || ((await cluster.onlineNodes(signal))[0] ?? '');
      if (type === 'container') {
        const mounts = Object.values(devicesIn<Drive>(desired, 'mounts'));
        const storages = await Promise.all(
          mounts.map(({ storage }) => storageNamed(cluster, node, storage || cluster.defaultStorage, signal)),
        );
        const isUnfit = mounts.some(
          ({ kind, attach }, at) =>
            kind === 'device' || (!attach && /^(dir|nfs|cifs|lvm)$/.test(storages[at]?.type ?? '')),
        );
        return memory ? [NO_MEMORY] : isUnfit ? [{ path: ['vm'], message: OF_CONTAINERS }] : [];
      }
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
      if (vm.isContainer && memory) throw new Refusal(NO_MEMORY);
      const params = { snapname: name, description: description || undefined, vmstate: memory || undefined };
      const kind = { node: vm.node, id: vm.id, types: [`${toolOf(vm).task}snapshot`] };
      await perform(
        api,
        { method: 'POST', path: vmPath(vm, '/snapshot'), params, task: kind, doneIf: /already used/ },
        task,
      ).catch((error) => {
        if (says(error, /already used/))
          throw new Error(`${titleOf(vm)} has a snapshot "${name}" already. Choose another name, or import it.`);
        if (!says(error, /feature is not available/)) throw error;
        throw new Error(whyNoSnapshots(vm));
      });
      const made = await withGrace(signal, (late) => snapshotOf(vm, name, late));
      return (
        made ?? Promise.reject(new Error(`Proxmox VE reported success, but ${titleOf(vm)} has no snapshot "${name}".`))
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
      const kind = { node: vm.node, id: vm.id, types: [`${toolOf(vm).task}delsnapshot`] };
      await perform(
        api,
        { method: 'DELETE', path: vmPath(vm, path`/snapshot/${reference.name}`), task: kind, doneIf: /does not exist/ },
        task,
      );
    },
  };
}
