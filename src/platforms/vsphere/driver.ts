import type { Driver } from '../driver.ts';
import { examine } from './doctor.ts';
import { servicesOf } from './objects/index.ts';
import { clone, create } from './vm/create.ts';
import { destroy } from './vm/destroy.ts';
import type { TaggedMachine } from './vm/fields/table.ts';
import { cloudInitFinished, guestAddresses } from './vm/guest.ts';
import { findMachine } from './vm/machine.ts';
import { observe } from './vm/observe.ts';
import { powerOff, shutDown, start } from './vm/power.ts';
import { inspect } from './vm/preflight.ts';
import { update } from './vm/update/index.ts';
import type { Client } from './wire/client.ts';

export function createDriver(client: Client): Driver<TaggedMachine> {
  return {
    async find(reference, { signal }) {
      const machine = await findMachine(client, reference, signal);
      return machine && { id: machine.ref.id, uuid: machine.uuid };
    },
    observe: (vm, task) => observe(client, vm, task),
    addresses: ({ native }, { signal }) => guestAddresses(client, native, signal),
    cloudInitFinished: ({ native }, { signal }) => cloudInitFinished(client, native, signal),
    inspect: (proposal, { signal }) => inspect(client, proposal, signal),
    create: (creation, { signal }) => create(client, creation, signal),
    clone: ({ native }, creation, { signal }) => clone(client, native, creation, signal),
    update: ({ native }, request, task) => update(client, native, request, task),
    start: ({ native }, { signal }) => start(client, native, signal),
    shutDown: ({ native }, timeoutMs, { signal }) => shutDown(client, native, timeoutMs, signal),
    powerOff: ({ native }, { signal }) => powerOff(client, native, signal),
    destroy: ({ native }, destruction, { signal }) => destroy(client, native, destruction, signal),
    services: servicesOf(client),
    examine: (task) => examine(client, task),
    close: () => client.close(),
  };
}
