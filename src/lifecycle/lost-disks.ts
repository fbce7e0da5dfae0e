// A platform keeps a disk in a definition after its volume is gone, and finds out only when it copies or snapshots it.

import type { Holding } from '../guests/volumes.ts';
import type { Observed } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import { messageOf, type Path, type Problem } from '../schema/problem.ts';
import type { GuestContext } from './session.ts';

export interface Reliance {
  /** The input that names the guest. */
  readonly path: Path;
  /** Unset: all of its disks. */
  readonly slot?: string | undefined;
  /** Something is deleted first. Then a disk that cannot be looked at stops the plan too. */
  readonly replaces: boolean;
}

export async function checkDisksExist(
  { session, driver, rules }: GuestContext,
  guest: Observed,
  { path, slot, replaces }: Reliance,
  task: Task,
): Promise<Problem[]> {
  const { noun } = rules.kind;
  const whyLost = async ({ id, host }: Holding): Promise<string | undefined> => {
    const key = `${host}/${id}`;
    try {
      if (session.volumesSeen.has(key) || (await session.driver.volumes.identify({ id, host }, task)))
        return void session.volumesSeen.add(key);
      return `That ${noun}'s disk ${id} does not exist. Bring it back, or first take it out of the ${noun}.`;
    } catch (error) {
      task.signal.throwIfAborted();
      return replaces ? `That ${noun}'s disk ${id} cannot be reached. ${messageOf(error)}` : undefined;
    }
  };
  const holdings = await driver.holdings(guest, 'defined', task);
  const needed = holdings.filter(
    (each) => each.role !== 'scrap' && each.slot !== '' && each.slot === (slot ?? each.slot),
  );
  return (await Promise.all(needed.map(whyLost))).flatMap((message) => (message ? { path, message } : []));
}
