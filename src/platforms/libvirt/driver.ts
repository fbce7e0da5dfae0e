import type { Driver } from '../driver.ts';
import { examine } from './doctor.ts';
import type { Host } from './host.ts';
import { servicesOf } from './objects/index.ts';
import { clone } from './vm/clone.ts';
import { create } from './vm/create.ts';
import { destroy } from './vm/destroy.ts';
import { Guests } from './vm/guest.ts';
import { type Domain, find, observe } from './vm/observe.ts';
import { powerOff, shutDown, start } from './vm/power.ts';
import { inspect } from './vm/preflight.ts';
import { update } from './vm/update/index.ts';

export function createDriver(host: Host): Driver<Domain> {
  const guests = new Guests(host);
  return {
    services: servicesOf(host),
    find: (reference) => find(host, reference),
    observe: (vm) => observe(host, vm.uuid),
    addresses: (vm, task) => guests.addresses(vm, task),
    cloudInitFinished: (vm, task) => guests.cloudInitFinished(vm, task),
    inspect: (proposal) => inspect(host, proposal),
    create: (creation) => create(host, creation),
    clone: (source, creation, task) => clone(host, source, creation, task),
    update: (vm, changes, task) => update(host, vm, changes, task),
    async start(vm, task) {
      await guests.beforeStart(vm);
      await start(host, vm, task);
    },
    shutDown: (vm, timeoutMs, task) => shutDown(host, vm, timeoutMs, task),
    powerOff: (vm) => powerOff(host, vm),
    destroy: (vm, destruction) => destroy(host, vm, destruction),
    examine: () => examine(host),
    close: async () => host.client.close(),
  };
}
