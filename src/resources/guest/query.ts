// Finding guests to import: by identity, and for `terraform query`.

import pMap from 'p-map';
import { warn } from '../../lifecycle/diagnostics.ts';
import { readWhole } from '../../lifecycle/opt-ins.ts';
import { READ_LIMIT } from '../../lifecycle/task.ts';
import type { GuestDriver, Observed } from '../../platforms/driver.ts';
import type { VmSummary } from '../../platforms/objects.ts';
import type { Task } from '../../platforms/task.ts';
import type { Identity, Listing } from '../../plugin/api.ts';
import { messageOf } from '../../schema/problem.ts';
import { vmFilterFields } from '../data/listing-fields.ts';
import { filterIn, listGuests, selectVms, validateFilter } from '../data/listings.ts';
import { inputAttributes } from '../schema.ts';
import { importedInstance, importGuest } from './refresh.ts';
import { contextOf, type GuestResource, outputsIn } from './state.ts';

const READS_AT_ONCE = 8;

export async function observeListed(driver: GuestDriver, { id }: VmSummary, task: Task): Promise<Observed> {
  const observed = await readWhole(driver, id, task);
  if (!observed) throw new Error('It was deleted a moment ago.');
  return observed;
}

/** Reads a few at a time, and keeps their order. One that fails is reported and left out, so that the rest still count. */
export async function readEach<Item, Result>(
  items: readonly Item[],
  read: (item: Item) => Promise<Result>,
  onFailure: (item: Item, reason: string) => void,
): Promise<Result[]> {
  const attempt = (item: Item): Promise<Result[]> =>
    read(item).then(
      (result) => [result],
      (error) => {
        onFailure(item, messageOf(error));
        return [];
      },
    );
  return (await pMap(items, attempt, { concurrency: READS_AT_ONCE })).flat();
}

export function guestIdentity(resource: GuestResource): Identity {
  const { noun } = resource.kind;
  return {
    attributes: {
      uuid: { description: `The ${noun}'s UUID.`, required: true },
      id: { description: `The platform's id, which finds the ${noun} sooner.`, required: false },
    },
    async import(identity, call) {
      const uuid = String(identity.uuid).toLowerCase();
      const instance = await importGuest(resource, String(identity.id ?? uuid), call);
      const found = outputsIn(instance.state);
      if (found.uuid === uuid) return instance;
      throw new Error(`The ${noun} ${found.id} has the UUID ${found.uuid}, not ${uuid}. Correct the identity.`);
    },
  };
}

export function guestListing(resource: GuestResource): Listing {
  const { noun, type } = resource.kind;
  return {
    schema: { description: `The ${noun}s and templates on the platform.`, attributes: inputAttributes(vmFilterFields) },
    validate: validateFilter,
    list: (config, limit, call) =>
      resource.session.run(call, `the list of ${noun}s`, READ_LIMIT, async (task) => {
        const { driver, rules } = await contextOf(resource);
        const vms = selectVms(await listGuests(resource.session.driver, type, task), filterIn(config));
        if (vms.length > limit)
          warn(call, `Only ${limit} of ${vms.length} ${noun}s are listed`, 'Raise limit to see the rest.');
        return readEach(
          vms.slice(0, limit),
          async (vm) => {
            const { state } = importedInstance(resource, rules, await observeListed(driver, vm, task));
            return { label: vm.name || vm.id, state };
          },
          (vm, reason) => warn(call, `The ${noun} "${vm.name}" could not be read, and is left out`, reason),
        );
      }),
  };
}
