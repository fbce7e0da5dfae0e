// A guest that ran before an update runs after it, with its former settings if it has to.

import type { Configuration } from '../guests/configuration.ts';
import type { Task } from '../platforms/task.ts';
import { labelsOf } from '../reconcile/plan.ts';
import { planBack } from '../reconcile/way-back.ts';
import { listInWords, messageOf } from '../schema/problem.ts';
import type { Progress } from './progress.ts';

/** After a failure. The first start shows whether the settings are to blame at all. */
export async function startAgain(work: Progress, back: Configuration, task: Task): Promise<void> {
  const failure = await work.start(task).then(
    () => undefined,
    (error) => ({ error }),
  );
  if (!failure) return;
  await work.look(task);
  const plan = planBack(work.guest, back);
  const isOff = (error: unknown): void => task.warn(`It is off, and could not be started again. ${messageOf(error)}`);
  if (plan.changes.length === 0) return isOff(failure.error);
  try {
    await work.putBack(back, plan, task);
    await work.start(task);
    task.warn(`It would not start, so ${listInWords(labelsOf(plan.changes))} went back as before. It runs again.`);
  } catch (error) {
    isOff(error);
  }
}
