// What a refresh asks about a guest that something else has moved to another host.

import type { Observed } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import { appliedTo, type KnownGuest } from '../reconcile/known-guest.ts';
import { seedSlotIn } from '../reconcile/seed-plan.ts';
import type { GuestContext } from './session.ts';

export async function withFailoverNoted(
  { driver, rules }: GuestContext,
  guest: KnownGuest,
  observed: Observed,
  formerHost: string | undefined,
  task: Task,
): Promise<KnownGuest> {
  const [{ host }, wanted] = [guest.stored.vm, appliedTo(guest).declared.vm.host];
  const isAway = wanted && wanted !== host && (await driver.isHostAway?.(wanted, task));
  if (isAway)
    task.warn(`It is on ${host}, since ${wanted} is out of service. Once that is back, a plan moves it there.`);

  const slot = seedSlotIn(rules.kind.layout, guest.stored);
  const mayLackSeed = rules.leavesSeedBehind && (guest.seed.isMissing || (formerHost ?? host) !== host);
  const isMissing = slot && mayLackSeed && (await driver.readSeed?.(observed, slot, task))?.isMissing;
  return {
    ...guest,
    awayHost: isAway ? wanted : undefined,
    seed: { ...guest.seed, isMissing: isMissing || undefined },
  };
}
