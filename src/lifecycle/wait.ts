import type { GuestAddresses } from '../guests/observation.ts';
import { type WaitFor, waitsForAddress } from '../guests/policy-fields.ts';
import type { GuestDriver, Observed } from '../platforms/driver.ts';
import { poll } from '../platforms/shared/waiting.ts';
import type { Task } from '../platforms/task.ts';
import { hasAwaitedAddress } from '../reconcile/interfaces.ts';
import type { KnownGuest } from '../reconcile/known-guest.ts';
import { messageOf } from '../schema/problem.ts';

/** Asks once. A guest that cannot be asked is no reason to fail. */
export async function askAddresses(
  driver: GuestDriver,
  observed: Observed,
  task: Task,
): Promise<GuestAddresses | undefined> {
  if (observed.power !== 'on') return undefined;
  try {
    return await driver.addresses(observed, task);
  } catch (error) {
    task.log(`Could not ask guest ${observed.id} for its addresses: ${messageOf(error)}`);
    return undefined;
  }
}

async function waitUntil(task: Task, failure: string, isDone: () => Promise<boolean>): Promise<void> {
  try {
    await poll(async () => (await isDone()) || undefined, { signal: task.signal, firstMs: 100, longestMs: 2000 });
  } catch (error) {
    throw task.signal.aborted ? new Error(failure) : error;
  }
}

/** Waits for what `wait_for` asks, and returns the guest's addresses. */
export async function awaitGuest(
  driver: GuestDriver,
  guest: KnownGuest,
  observed: Observed,
  policy: WaitFor,
  task: Task,
): Promise<GuestAddresses | undefined> {
  if (policy['wait_for.cloud_init']) {
    const failure = 'cloud-init did not finish, as wait_for asks. Check that the guest boots and runs its agent.';
    await waitUntil(task, failure, async () => (await driver.cloudInitFinished?.(observed, task)) ?? true);
  }
  if (!waitsForAddress(policy)) return askAddresses(driver, observed, task);

  let addresses: GuestAddresses | undefined;
  const failure =
    'The guest reported no address that wait_for asks for. Check that it boots, gets an address and runs its agent.';
  await waitUntil(task, failure, async () => {
    if (hasAwaitedAddress(guest, policy, undefined)) return true;
    addresses = await driver.addresses(observed, task);
    return hasAwaitedAddress(guest, policy, addresses);
  });
  return addresses;
}
