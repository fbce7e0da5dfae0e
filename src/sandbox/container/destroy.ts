import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import type { Destruction } from '../vm/destroy.ts';
import { forgetGuest } from '../vm/destroy.ts';
import type { Vm } from '../vm/state.ts';
import { checkUnlocked, checkUnprotected, loadContainer, withVmLock } from '../vm/vm.ts';
import { mountsOf } from './config.ts';
import { deleteIfOwned } from './volumes.ts';

export function prepareContainerDestroy(
  job: Job,
  vmid: number,
  options: Omit<Destruction, 'skiplock'>,
): (worker: Job) => Promise<void> {
  const { cluster } = job;
  const load = (): Vm => {
    const container = loadContainer(job, vmid);
    checkUnprotected(container, `can't remove CT ${vmid}`);
    checkUnlocked(container);
    if (cluster.ha.has(vmid) && !options.purge)
      fail(`unable to remove CT ${vmid} - used in HA resources and purge parameter not set.`);
    return container.process ? fail(`unable to destroy CT ${vmid} - container is running`) : container;
  };
  load();
  return (worker) =>
    withVmLock(worker, vmid, async () => {
      const { config, pending } = load();
      await worker.work();
      const mounted = [...mountsOf(config), ...mountsOf(pending)].map(([, mount]) => mount.volume);
      const unused = Object.entries(config).flatMap(([key, volid]) => (key.startsWith('unused') ? volid : []));
      const stores = options.unreferenced ? cluster.storages.onNode(job.node) : [];
      const strays = stores.flatMap((store) => store.ownedBy(vmid).map((volume) => store.volid(volume)));
      for (const volid of new Set([...mounted, ...unused, ...strays])) await deleteIfOwned(worker, vmid, volid);
      forgetGuest(cluster, vmid, options.purge);
    });
}
