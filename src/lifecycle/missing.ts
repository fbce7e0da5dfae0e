// Missing is not deleted.

import type { Task } from '../platforms/task.ts';
import { listInWords, Refusal } from '../schema/problem.ts';
import type { Condemned } from './destruction.ts';
import type { GuestContext } from './session.ts';

export function missingAndProtected(noun: string, advice = ''): Refusal {
  const message =
    `The ${noun} is protected, and is not where the state has it. Check where the provider connects to, and bring it ` +
    'back if it was moved. If it is gone for good, forget it with "state rm".';
  return new Refusal({ path: ['protect'], message: message + advice });
}

/** What to tell the user of a guest that is not there. Throws if it is protected. */
export async function explainMissing({ driver, rules }: GuestContext, guest: Condemned, task: Task): Promise<string> {
  const { noun } = rules.kind;
  // A restore from a backup gives a guest a new UUID, and a new registration a new id.
  const namesake = await driver.find(guest.name, task).catch(() => undefined);
  const advice = namesake
    ? ` ${noun} ${namesake.id} has its name, with the UUID ${namesake.uuid}. If that is the same ${noun}, restored or registered again, import it with the id ${namesake.id} before you apply.`
    : '';
  if (guest.isProtected) throw missingAndProtected(noun, advice);
  const volumes = [...Object.values(guest.volumes), ...guest.pending.map(({ id }) => id)];
  const left = volumes.length > 0 ? ` Steady will not delete ${listInWords(volumes)}, if that is still there.` : '';
  return `It was deleted, unregistered or replaced outside Steady. If the configuration still has it, apply makes a new one, with new disks.${left}${advice}`;
}
