// A new disk in an old one's slot. It is made while the guest still runs, so a failure leaves the guest as it was.

import type { Configuration } from '../guests/configuration.ts';
import type { DiskOrder } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import type { ChangePlan } from '../reconcile/plan.ts';
import { onceRebuilt, type Rebuild } from '../reconcile/rebuild-plan.ts';
import { Refusal } from '../schema/problem.ts';
import { doomedBy } from './detachments.ts';
import { type Progress, revealed } from './progress.ts';
import type { GuestContext } from './session.ts';
import { withCloneSource } from './sources.ts';

export interface NewDisk extends Rebuild {
  readonly order: DiskOrder;
  readonly volume: string;
}

export async function makeDisks(
  context: GuestContext,
  progress: Progress,
  configuration: Configuration,
  plan: ChangePlan,
  task: Task,
): Promise<NewDisk[]> {
  const resolved = await withCloneSource(context, configuration, plan, task);
  if ('message' in resolved) throw new Refusal(resolved);
  const disks: NewDisk[] = [];
  for (const { slot, path } of plan.rebuilds.certain) {
    const snapshot = path[0] === 'clone' ? configuration.policy['clone.snapshot'] : '';
    const order = {
      slot,
      desired: revealed(resolved.desired, configuration, plan.sealed),
      snapshot,
      making: progress.making,
    };
    const volume = await context.driver
      .makeDisk?.(progress.observed, order, task)
      .finally(() => context.session.usage.noteChanged(progress.observed.id));
    if (volume) disks.push({ slot, path, order, volume });
    await progress.look(task);
  }
  return disks;
}

/** The old disks then await `discard`. */
export async function swapDisks(
  { session, driver, rules }: GuestContext,
  progress: Progress,
  configuration: Configuration,
  plan: ChangePlan,
  disks: readonly NewDisk[],
  task: Task,
): Promise<void> {
  if (disks.length > 0 && progress.guest.running)
    throw new Error('The guest was started during the apply. Plan again.');
  for (const disk of disks) {
    const { guest, observed } = progress;
    const { slot } = disk;
    const doomed = doomedBy(plan, guest, await driver.holdings(observed, 'defined', task)).filter(
      (each) => each.slot === slot && each.id !== disk.volume,
    );
    progress.guest = { ...guest, pending: [...guest.pending, ...doomed], claims: [slot] };
    await driver
      .swapDisk?.(observed, disk.order, disk.volume, task)
      .finally(() => session.usage.noteChanged(observed.id));
    await progress.look(task);
    // A disk that was deleted by hand may have left its name to the new one.
    const former = guest.volumes[slot] === disk.volume ? undefined : guest.volumes[slot];
    if ([undefined, former].includes(progress.guest.volumes[slot])) {
      const message = 'The platform reported success, but did not put the new disk in this slot.';
      throw new Refusal({ path: [rules.kind.layout.drives, slot], message });
    }
    progress.guest = onceRebuilt(progress.guest, configuration, disk);
  }
}
