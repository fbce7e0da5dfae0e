import { setTimeout as sleep } from 'node:timers/promises';
import type { GuestAddresses } from '../guests/observation.ts';
import { type Policy, waitsForAddress } from '../guests/policy-fields.ts';
import type { Driver, Observed, Task } from '../platforms/driver.ts';
import { withGrace } from '../platforms/shared/grace.ts';
import { log } from '../plugin/log.ts';
import { hasAwaitedAddress } from '../reconcile/interfaces.ts';
import type { KnownVm } from '../reconcile/known-guest.ts';
import { messageOf } from './diagnostics.ts';

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;

/** Asks once. A guest that cannot be asked is no reason to fail. */
export async function askAddresses(driver: Driver, seen: Observed, task: Task): Promise<GuestAddresses | undefined> {
  if (seen.power !== 'on') return undefined;
  try {
    return await driver.addresses(seen, task);
  } catch (error) {
    log.warn(`Could not ask VM ${seen.id} for its addresses: ${messageOf(error)}`);
    return undefined;
  }
}

async function waitUntil(task: Task, failure: string, isDone: () => Promise<boolean>): Promise<void> {
  try {
    for (let pause = FIRST_PAUSE_MS; !(await isDone()); pause = Math.min(pause * 1.5, LONGEST_PAUSE_MS)) {
      await sleep(pause, undefined, { signal: task.signal });
    }
  } catch (error) {
    throw task.signal.aborted ? new Error(failure) : error;
  }
}

/** Waits for what `wait_for` asks, and returns the guest's addresses. */
export async function awaitGuest(
  driver: Driver,
  vm: KnownVm,
  seen: Observed,
  policy: Policy,
  task: Task,
): Promise<GuestAddresses | undefined> {
  if (policy['wait_for.cloud_init']) {
    const failure = 'cloud-init did not finish, as wait_for asks. Check that the guest boots and runs its agent.';
    await waitUntil(task, failure, () => driver.cloudInitFinished(seen, task));
  }
  if (!waitsForAddress(policy)) return askAddresses(driver, seen, task);

  let guest: GuestAddresses | undefined;
  const failure =
    'The guest reported no address that wait_for asks for. Check that it boots, gets an address and runs its agent.';
  await waitUntil(task, failure, async () => {
    if (hasAwaitedAddress(vm, policy, undefined)) return true;
    guest = await driver.addresses(seen, task);
    return hasAwaitedAddress(vm, policy, guest);
  });
  return guest;
}

/** A guest that has been asked goes down whether or not we wait. So an interrupt gives it a moment, and then stops the work. */
async function askToShutDown(driver: Driver, seen: Observed, timeoutMs: number, task: Task): Promise<boolean> {
  task.signal.throwIfAborted();
  const isOff = await withGrace(task.signal, (signal) => driver.shutDown(seen, timeoutMs, { ...task, signal })).catch(
    (error) => {
      if (task.signal.aborted) task.warn('The guest was asked to shut down, and may still do so. Plan again to see.');
      throw error;
    },
  );
  task.signal.throwIfAborted();
  return isOff;
}

/** Shuts down cleanly. Power is cut only on the user's word. */
export async function shutDown(driver: Driver, seen: Observed, policy: Policy, task: Task): Promise<void> {
  // A paused guest cannot answer, so there is no point in waiting for it.
  if (seen.power === 'on' && (await askToShutDown(driver, seen, policy['timeouts.shutdown'], task))) return;
  if (policy.force_shutdown) return driver.powerOff(seen, task);
  throw new Error(
    seen.power === 'paused'
      ? 'The guest is paused, so it cannot shut down. Resume it, or set force_shutdown = true to cut its power.'
      : 'The guest did not shut down in time, and still runs. Raise timeouts.shutdown, or set force_shutdown = true to cut its power.',
  );
}
