// Deleting something that guests or other objects name, which the platform would allow and leave them broken.

import type { Dependant } from '../../platforms/remote.ts';
import type { Thing } from '../../schema/problem.ts';
import { listInWords } from '../../schema/problem.ts';
import type { PlanNotes } from '../plan-notes.ts';
import type { Context, Farewell } from './object-type.ts';

interface Target {
  readonly kind: Thing;
  readonly name: string;
}

function labelsOfUsers(users: readonly Dependant[]): string {
  const labels = [...new Set(users.map(({ label }) => label))];
  return listInWords(labels.length > 5 ? [...labels.slice(0, 5), `${labels.length - 5} more`] : labels);
}

/**
 * The CLI deletes it before it updates those that stop naming it. So the plan notes them, and the deletion does not wait
 * for them. Those that go in the same run are planned after it, so only a replacement is certain to fail.
 */
export async function foreseeUsers(
  { session: { ledger, activity }, task }: Context,
  { kind, name }: Target,
  users: readonly Dependant[],
  isReplaced: boolean,
): Promise<Farewell> {
  const isLeaving = ({ id }: Dependant): boolean => ledger.isReleased(id, kind, name);
  const staying = await activity.outlast(
    async () => users.filter((user) => !isLeaving(user) && !ledger.isVacating(user.id)),
    (left) => left.length === 0,
    task.signal,
  );
  const message = isReplaced
    ? `It is in use by ${labelsOfUsers(staying)}, so it cannot be replaced. Add the new ${kind} beside it, and remove this one along with its last use.`
    : `It is in use by ${labelsOfUsers(staying)}. Unless this run destroys that too, apply refuses to delete it.`;
  return {
    problems: staying.length > 0 ? [{ path: [], message, warning: !isReplaced }] : [],
    ejects: users.filter(isLeaving).map(({ id }) => id),
  };
}

export async function refuseWhileUsed(
  { session, task }: Context,
  look: () => Promise<readonly Dependant[]>,
  { ejects = [] }: PlanNotes,
): Promise<void> {
  const staying = await session.activity.outlast(
    async () => (await look()).filter(({ id }) => !ejects.includes(id)),
    (left) => left.length === 0,
    task.signal,
  );
  if (staying.length > 0)
    throw new Error(`It is in use by ${labelsOfUsers(staying)}, and is kept. Stop using it there first.`);
}
