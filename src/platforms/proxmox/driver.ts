import type { Driver } from '../driver.ts';
import type { Cluster } from './cluster/cluster.ts';
import { findVm, refOf, type VmConfig } from './cluster/vms.ts';
import { examine } from './doctor.ts';
import { servicesOf } from './objects/index.ts';
import { clone, create, finish } from './qemu/create.ts';
import { destroy } from './qemu/destroy.ts';
import { addresses, cloudInitFinished } from './qemu/guest.ts';
import { observe } from './qemu/observe.ts';
import { powerOff, shutDown, start } from './qemu/power.ts';
import { inspect } from './qemu/preflight.ts';
import { update } from './qemu/update/index.ts';
import type { Connection } from './wire/settings.ts';

export function createDriver(cluster: Cluster, connection: Connection): Driver<VmConfig> {
  const { api } = cluster;
  return {
    services: servicesOf(cluster),
    async find(reference, { signal }) {
      const config = await findVm(cluster, reference, signal);
      return config && refOf(config);
    },
    observe: (vm, task) => observe(cluster, vm, task),
    addresses: (vm, task) => addresses(api, vm.native, task),
    cloudInitFinished: (vm, task) => cloudInitFinished(api, vm.native, task),
    inspect: (proposal, task) => inspect(cluster, proposal, task),
    create: (creation, task) => create(cluster, creation, task),
    clone: (source, creation, task) => clone(cluster, source.native, creation, task),
    update: (vm, request, task) => update(cluster, vm, request, task),
    finish: (vm, task) => finish(cluster, vm.native, task),
    start: (vm, task) => start(cluster, vm.native, task),
    shutDown: (vm, timeoutMs, task) => shutDown(cluster, vm.native, timeoutMs, task),
    powerOff: (vm, task) => powerOff(cluster, vm.native, task),
    destroy: (vm, destruction, task) => destroy(cluster, vm.native, destruction, task),
    examine: (task) => examine(cluster, connection, task),
    close: async () => api.close(),
  };
}
