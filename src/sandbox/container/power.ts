import { randomUUID } from 'node:crypto';
import type { Cluster } from '../cluster.ts';
import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { existing } from '../storage/storages.ts';
import { locate } from '../storage/volumes.ts';
import { isTemplate } from '../vm/config.ts';
import { cooperates } from '../vm/guest.ts';
import type { Vm } from '../vm/state.ts';
import { checkUnlocked, loadContainer, save, withVmLock } from '../vm/vm.ts';
import { mountsOf, nicsOf, parseKey, parseMount } from './config.ts';
import { NESTING_WARNING } from './create.ts';
import { applyContainerChanges, linkProblem } from './pending.ts';
import { checkMountable } from './volumes.ts';

export function startContainer(job: Job, vmid: number): Promise<void> {
  return withVmLock(job, vmid, async () => {
    const { cluster } = job;
    const container = loadContainer(job, vmid);
    if (isTemplate(container.config)) fail("you can't start a CT if it's a template");
    checkUnlocked(container);
    await applyContainerChanges(job, container);
    save(cluster, container);
    const { config } = container;
    try {
      for (const [, mount] of mountsOf(config)) checkMountable(job, mount);
      for (const [, nic] of nicsOf(config)) {
        const problem = linkProblem(cluster, nic);
        if (problem) fail(problem);
      }
    } catch (error) {
      job.log(describe(error));
      fail(`startup for container '${vmid}' failed`);
    }
    await job.work();
    const { system } = existing(locate(job, parseMount('rootfs', config.rootfs).volume)).data;
    if (system?.hasSystemd && parseKey('features', config.features).nesting !== '1') job.warn(NESTING_WARNING);
    bootContainer(cluster, container);
  });
}

export function bootContainer(cluster: Cluster, container: Vm): void {
  const now = cluster.time.now();
  const guest = {
    bootId: randomUUID(),
    readyAt: now + cluster.tuning.bootMs,
    hasAgent: false,
    firstBoot: undefined,
    commands: new Map(),
  };
  container.process = { pid: cluster.tasks.nextPid(), startedAt: now, paused: false, guest };
  save(cluster, container);
}

/** Ends it, whereupon its stop hook applies what is pending. */
export async function haltContainer(job: Job, container: Vm): Promise<void> {
  container.process = undefined;
  await applyContainerChanges(job, container);
  save(job.cluster, container);
}

/** With no seconds to wait, it is killed. */
export function stopContainer(job: Job, vmid: number, { seconds = 0, force = false }): Promise<void> {
  return withVmLock(job, vmid, async () => {
    const { cluster, signal } = job;
    const container = loadContainer(job, vmid);
    checkUnlocked(container);
    const hasHeeded = (): boolean => !container.process || cooperates(cluster, container, 'ignoresShutdown');
    if (seconds > 0 && !(await cluster.time.until(hasHeeded, seconds, signal)) && !force)
      fail('container did not stop');
    await job.work();
    await haltContainer(job, container);
  });
}
