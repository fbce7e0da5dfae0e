// An image that was destroyed under linked disks goes with the last of them.

import type { Task } from '../platforms/task.ts';
import { messageOf } from '../schema/problem.ts';
import { clearMade, review } from './deletion.ts';
import type { Session } from './session.ts';

/** What stands in the way only keeps an image, until the next disk goes. */
export async function discardRetiredImages(session: Session, task: Task): Promise<void> {
  const { volumes } = session.driver;
  try {
    for (const { image, note } of (await volumes.retiredImages?.(task)) ?? []) {
      const [cleared] = (await review(session, { data: [], scrap: [image] }, () => false, task)).cleared;
      for (const volume of cleared ? [cleared, ...clearMade([note], [])] : []) await volumes.delete(volume, task);
    }
  } catch (error) {
    task.log(`A retired image stays for now. ${messageOf(error)}`);
  }
}
