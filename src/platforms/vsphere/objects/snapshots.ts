import type { Snapshot, SnapshotReference, SnapshotService } from '../../objects.ts';
import { asVm, runOnVm } from '../vm/edit.ts';
import { LONGEST_NAME } from '../vm/fields/vm.ts';
import { locate, type Machine, type SnapshotNode, snapshotNamed, snapshotsOf } from '../vm/machine.ts';
import type { Client } from '../wire/client.ts';
import { escapeName, textAt } from '../wire/data.ts';
import { ignoring, isFault } from '../wire/fault.ts';

export function snapshotService(client: Client): SnapshotService {
  const look = async (
    { vmId, vmUuid, name }: SnapshotReference,
    signal: AbortSignal,
  ): Promise<[Machine?, SnapshotNode?]> => {
    const machine = await locate(client, { id: vmId, uuid: vmUuid }, signal);
    return [machine, machine && snapshotNamed(machine, name)];
  };
  const find = async (reference: SnapshotReference, signal: AbortSignal): Promise<Snapshot | undefined> => {
    const [, found] = await look(reference, signal);
    if (!found) return undefined;
    const description = textAt(found.node, 'description') ?? '';
    // A snapshot without memory is recorded as powered off.
    const memory = found.node.state !== 'poweredOff';
    const taken = Date.parse(textAt(found.node, 'createTime') ?? '');
    return { ...reference, description, memory, mark: taken ? { taken: String(taken) } : {} };
  };

  return {
    checkName: (name) =>
      escapeName(name).length > LONGEST_NAME
        ? `vSphere takes up to ${LONGEST_NAME} characters. Shorten it.`
        : undefined,

    async list({ vmId, vmUuid }, { signal }) {
      const machine = await locate(client, { id: vmId, uuid: vmUuid }, signal);
      return machine ? snapshotsOf(machine).map(({ name }) => name) : [];
    },

    async create(request, { signal }) {
      const [machine, taken] = await look(request, signal);
      if (!machine) throw new Error(`There is no VM with the UUID ${request.vmUuid}.`);
      if (taken)
        throw new Error(
          `${machine.name} has a snapshot called ${JSON.stringify(request.name)} already. Import it, or choose another name.`,
        );
      const memory = !machine.isOff && request.memory === true;
      const parameters = { name: escapeName(request.name), description: request.description, memory, quiesce: false };
      await asVm(
        client,
        machine,
        () => runOnVm(client, machine.ref, 'CreateSnapshot_Task', parameters, signal),
        signal,
      );
      const made = await find(request, signal);
      if (!made) throw new Error(`vSphere reported success, but ${machine.name} has no such snapshot.`);
      return made;
    },

    find: (reference, { signal }) => find(reference, signal),

    async describe(reference, description, { signal }) {
      const [machine, found] = await look(reference, signal);
      if (!machine || !found)
        throw new Error(`The snapshot ${JSON.stringify(reference.name)} no longer exists. Plan again.`);
      await asVm(
        client,
        machine,
        () => client.session.call('RenameSnapshot', found.ref, { description }, { signal, repeatable: true }),
        signal,
      );
    },

    async delete(reference, { signal }) {
      const [machine, found] = await look(reference, signal);
      if (!machine || !found) return;
      const remove = (consolidate?: false): Promise<unknown> =>
        client.tasks.run('RemoveSnapshot_Task', found.ref, { removeChildren: false, consolidate }, { signal });
      // A delta cannot be merged into a disk that somebody has deleted, and that must not block a destroy.
      const unmerged = (error: unknown): Promise<unknown> =>
        isFault(error, 'FileNotFound') ? remove(false).catch(ignoring('ManagedObjectNotFound')) : Promise.reject(error);
      await asVm(client, machine, () => remove().catch(unmerged), signal);
    },
  };
}
