import type { ContainerSpec } from '../../../guests/container/spec.ts';
import type { GuestDriver } from '../../driver.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { writeAround } from '../guest/around.ts';
import { commonOperations } from '../guest/driver.ts';
import { clone, create } from './create.ts';
import type { ProxmoxContainer } from './observe.ts';
import { addresses, observe } from './observe.ts';
import { placeContainer } from './placement.ts';
import { preflight } from './preflight/index.ts';
import { write } from './update/index.ts';

export function containerDriver(cluster: Cluster): GuestDriver<ContainerSpec, ProxmoxContainer> {
  return {
    ...commonOperations(cluster, true),
    observe: (container, task) => observe(cluster, container, task),
    addresses: (container, task) => addresses(cluster, container.native, task),
    preflight: (proposal, task) => preflight(cluster, proposal, task),
    create: (creation, task) => create(cluster, creation, task),
    clone: (source, creation, task) => clone(cluster, source.native, creation, task),
    write: (container, changeSet, task) =>
      writeAround(cluster, container, changeSet, () => write(cluster, container, changeSet, task), task),
    place: (request, { signal }) => placeContainer(cluster, request, signal),
  };
}
