import { setTimeout as sleep } from 'node:timers/promises';
import type { VmRef } from '../../guests/observation.ts';
import { snapshotFields, snapshotOutputs } from '../../objects/storage-fields.ts';
import type { Snapshot } from '../../platforms/objects.ts';
import { Refusal } from '../../schema/problem.ts';
import type { Context, Kind } from './object-type.ts';

const LOOKS_AFTER_FAILURE = 5;

async function requireVm(reference: string, { driver, operation }: Context): Promise<VmRef> {
  const vm = await driver.find(reference, operation);
  if (vm) return vm;
  throw new Refusal({ path: ['vm'], message: `There is no VM "${reference}". Give its name, id or UUID.` });
}

function splitId(id: string): { vm: string; name: string } {
  const [, vm, name] = /^(.+)\/([^/]+)$/.exec(id) ?? [];
  if (vm && name) return { vm, name };
  throw new Error(`"${id}" names no snapshot. Write the VM's name or id, a slash, and the snapshot's name.`);
}

export const snapshot: Kind<typeof snapshotFields, Snapshot> = {
  noun: 'snapshot',
  satisfies: 'snapshot',
  description: "A snapshot of a VM, which `clone.snapshot` can name. Destroying it leaves the VM's present state.",
  fields: snapshotFields,
  outputs: snapshotOutputs,

  review({ after, state, changes }) {
    const isSameVm = after.vm === state.vm_id || after.vm === state.vm_uuid;
    const replace = [...(isSameVm ? [] : (['vm'] as const)), 'name' as const].filter(changes);
    const message = 'This counts only when the snapshot is taken, so the edit changes nothing.';
    return { replace, problems: changes('memory') ? [{ path: ['memory'], message, warning: true }] : [] };
  },

  describe: ({ vmId, vmUuid, name, description }) => ({
    seen: { name, description: description.replace(/\r\n?/g, '\n').trimEnd() },
    outputs: { id: `${vmId}/${name}`, vm_id: vmId, vm_uuid: vmUuid },
  }),

  async find({ id, name, vm_id: vmId, vm_uuid: vmUuid }, context) {
    const { snapshots } = context.driver.services;
    if (typeof vmId === 'string' && typeof vmUuid === 'string') {
      return snapshots.find({ vmId, vmUuid, name: String(name) }, context.operation);
    }
    const named = splitId(String(id));
    const vm = await requireVm(named.vm, context);
    return snapshots.find({ vmId: vm.id, vmUuid: vm.uuid, name: named.name }, context.operation);
  },
  importedInputs: (id) => ({ vm: splitId(id).vm }),

  async create({ vm, name, description, memory }, context, written) {
    const { id: vmId, uuid: vmUuid } = await requireVm(vm, context);
    const request = { vmId, vmUuid, name, description, memory: written.memory === null ? undefined : memory };
    return context.driver.services.snapshots.create(request, context.operation);
  },

  async update(found, { vm, description }, context) {
    // An import takes any spelling of the VM, so this is where a wrong one shows.
    if ((await requireVm(vm, context)).uuid !== found.vmUuid) {
      throw new Refusal({ path: ['vm'], message: `The snapshot belongs to VM ${found.vmId}, not to "${vm}".` });
    }
    if (description !== found.description) {
      await context.driver.services.snapshots.describe(found, description, context.operation);
    }
    return { ...found, description };
  },
  async delete(found, { driver, operation }) {
    const { snapshots } = driver.services;
    try {
      await snapshots.delete(found, operation);
    } catch (error) {
      // Where `vm` is no reference, the same run may be destroying the VM, which takes the snapshot with it.
      for (let look = 0; look < LOOKS_AFTER_FAILURE; look++) {
        if (!(await snapshots.find(found, operation).catch(() => found))) return;
        await sleep(1000, undefined, { signal: operation.signal });
      }
      throw error;
    }
  },
};
