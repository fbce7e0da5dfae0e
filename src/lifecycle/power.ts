import type { Policy } from '../guests/policy-fields.ts';
import type { GuestDriver, Observed, Shutdown } from '../platforms/driver.ts';
import { withGrace } from '../platforms/shared/waiting.ts';
import type { Task } from '../platforms/task.ts';

/** A guest that has been asked goes down whether or not we wait. So an interrupt gives it a moment, and then stops the work. */
async function askToShutDown(driver: GuestDriver, observed: Observed, request: Shutdown, task: Task): Promise<boolean> {
  task.signal.throwIfAborted();
  const isOff = await withGrace(task.signal, (signal) => driver.shutDown(observed, request, { ...task, signal })).catch(
    (error) => {
      if (task.signal.aborted) task.warn('The guest was asked to shut down, and may still do so. Plan again to see.');
      throw error;
    },
  );
  task.signal.throwIfAborted();
  return isOff;
}

/** Shuts down cleanly. Power is cut only on the user's word. */
export async function shutDown(
  driver: GuestDriver,
  observed: Observed,
  policy: Pick<Policy, 'timeouts.shutdown' | 'force_shutdown'>,
  task: Task,
): Promise<void> {
  const request = { timeoutMs: policy['timeouts.shutdown'], mayForce: policy.force_shutdown };
  // A paused guest cannot answer, so there is no point in waiting for it.
  if (observed.power === 'on' && (await askToShutDown(driver, observed, request, task))) return;
  if (policy.force_shutdown) return driver.powerOff(observed, task);
  throw new Error(
    observed.power === 'paused'
      ? 'The guest is paused, so it cannot shut down. Resume it, or set force_shutdown = true to cut its power.'
      : 'The guest did not shut down in time, and still runs. Raise timeouts.shutdown, or set force_shutdown = true to cut its power.',
  );
}
