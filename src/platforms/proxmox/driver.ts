import type { Driver } from '../driver.ts';
import type { VmDriver } from '../vm-driver.ts';
import type { Cluster } from './cluster/cluster.ts';
import { findVm, refOf, type VmConfig } from './cluster/vms.ts';
import { doctor } from './doctor.ts';
import { objectsOf } from './objects/index.ts';
import { clone, create, finish } from './qemu/create.ts';
import { destroy, discard } from './qemu/destroy.ts';
import { addresses, cloudInitFinished } from './qemu/guest.ts';
import { holdings } from './qemu/holdings.ts';
import { observe } from './qemu/observe.ts';
import { powerOff, shutDown, start } from './qemu/power.ts';
import { preflight } from './qemu/preflight/index.ts';
import { readSeed } from './qemu/read-seed.ts';
import { write } from './qemu/update/index.ts';
import { makeDisk, swapDisk } from './qemu/update/rebuild.ts';
import { volumeStore } from './volumes/store.ts';
import type { Connection } from './wire/settings.ts';

function vmDriver(cluster: Cluster): VmDriver<VmConfig> {
  return {
    async find(reference, { signal }) {
      const config = await findVm(cluster, reference, signal);
      return config && refOf(config);
    },
    observe: (vm, task) => observe(cluster, vm, task),
    holdings: (vm, extent, { signal }) => holdings(cluster, vm.native, extent, signal),
    addresses: (vm, task) => addresses(cluster, vm.native, task),
    cloudInitFinished: (vm, task) => cloudInitFinished(cluster, vm.native, task),
    readSeed: (vm, slot, { signal }) => readSeed(cluster, vm.native, slot, signal),
    preflight: (proposal, task) => preflight(cluster, proposal, task),
    create: (creation, task) => create(cluster, creation, task),
    clone: (source, creation, task) => clone(cluster, source.native, creation, task),
    write: (vm, changeSet, task) => write(cluster, vm, changeSet, task),
    makeDisk: (vm, order, task) => makeDisk(cluster, vm, order, task),
    swapDisk: (vm, order, volume, task) => swapDisk(cluster, vm, order, volume, task),
    discard: (vm, volumes, task) => discard(cluster, vm.native, volumes, task),
    destroy: (vm, volumes, task) => destroy(cluster, vm.native, volumes, task),
    finish: (vm, task) => finish(cluster, vm.native, task),
    isHostAway: async (host, { signal }) =>
      (await cluster.nodes.lately(signal)).some(({ name, online }) => name === host && !online),
    start: (vm, task) => start(cluster, vm.native, task),
    shutDown: (vm, request, task) => shutDown(cluster, vm.native, request, task),
    powerOff: (vm, task) => powerOff(cluster, vm.native, task),
  };
}

export function createDriver(cluster: Cluster, connection: Connection): Driver {
  return {
    vms: vmDriver(cluster),
    volumes: volumeStore(cluster),
    objects: objectsOf(cluster),
    doctor: (task) => doctor(cluster, connection, task),
    close: async () => cluster.api.close(),
  };
}
