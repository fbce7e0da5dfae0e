import { OPT_IN_KEYS } from '../guests/cluster-fields.ts';
import type { GuestDriver, Observed } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import { lookUpGuest } from './sources.ts';

/** `observed`, with the settings among `keys` that an ordinary reading leaves out. */
export async function withOptIns<O extends Observed | undefined>(
  driver: GuestDriver,
  observed: O,
  keys: readonly string[],
  task: Task,
): Promise<O> {
  const values = observed && keys.length > 0 && (await driver.readOptIns?.(observed, keys, task));
  if (!observed || !values) return observed;
  const { stored, running } = observed;
  return {
    ...observed,
    stored: { ...stored, vm: { ...stored.vm, ...values } },
    running: { ...running, vm: { ...running.vm, ...values } },
  };
}

/** For an import, which describes all that the guest has. */
export async function readWhole(driver: GuestDriver, reference: string, task: Task): Promise<Observed | undefined> {
  return withOptIns(driver, await lookUpGuest(driver, reference, task), OPT_IN_KEYS, { ...task, isRefresh: true });
}
