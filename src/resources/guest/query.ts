// Finding VMs to import: by identity, and for `terraform query`.

import { messageOf, warn } from '../../lifecycle/diagnostics.ts';
import { READ_LIMIT, runOperation } from '../../lifecycle/task.ts';
import { vmFilterFields } from '../../objects/listing-fields.ts';
import type { Driver, Observed, Task } from '../../platforms/driver.ts';
import type { VmSummary } from '../../platforms/objects.ts';
import type { Identity, Listing } from '../../plugin/api.ts';
import { filterIn, selectVms, validateFilter } from '../data/listings.ts';
import { inputAttributes } from '../schema.ts';
import { importedInstance, importVm } from './refresh.ts';
import { outputsIn, type VmKind } from './state.ts';

const READS_AT_ONCE = 8;

export async function observeListed(driver: Driver, { id }: VmSummary, task: Task): Promise<Observed> {
  const found = await driver.find(id, task);
  const seen = found && (await driver.observe(found, task));
  if (!seen) throw new Error('It was deleted a moment ago.');
  return seen;
}

/** Reads a few at a time, and keeps their order. One that fails is reported and left out, so that the rest still count. */
export async function readEach<Item, Result>(
  items: readonly Item[],
  read: (item: Item) => Promise<Result>,
  onFailure: (item: Item, reason: string) => void,
): Promise<Result[]> {
  const results: Result[][] = items.map(() => []);
  const queue = items.entries();
  const work = async (): Promise<void> => {
    for (const [index, item] of queue) {
      try {
        results[index] = [await read(item)];
      } catch (error) {
        onFailure(item, messageOf(error));
      }
    }
  };
  await Promise.all(Array.from({ length: READS_AT_ONCE }, work));
  return results.flat();
}

export function vmIdentity(kind: VmKind): Identity {
  return {
    attributes: {
      uuid: { description: "The VM's UUID.", required: true },
      id: { description: "The platform's id, which finds the VM sooner.", required: false },
    },
    async import(identity, call) {
      const uuid = String(identity.uuid).toLowerCase();
      const instance = await importVm(kind, String(identity.id ?? uuid), call);
      const found = outputsIn(instance.state);
      if (found.uuid === uuid) return instance;
      throw new Error(`VM ${found.id} has the UUID ${found.uuid}, not ${uuid}. Correct the identity.`);
    },
  };
}

export function vmListing(kind: VmKind): Listing {
  return {
    schema: { description: 'The VMs and templates on the platform.', attributes: inputAttributes(vmFilterFields) },
    validate: validateFilter,
    list: (config, limit, call) =>
      runOperation(call, 'the list of VMs', READ_LIMIT, async (task) => {
        const { driver } = kind.session;
        const vms = selectVms(await driver.services.inventory.vms(task), filterIn(config));
        if (vms.length > limit)
          warn(call, `Only ${limit} of ${vms.length} VMs are listed`, 'Raise limit to see the rest.');
        return readEach(
          vms.slice(0, limit),
          async (vm) => {
            const { state } = await importedInstance(kind, await observeListed(driver, vm, task));
            return { label: vm.name || vm.id, state };
          },
          (vm, reason) => warn(call, `VM "${vm.name}" could not be read, and is left out`, reason),
        );
      }),
  };
}
