// How a plan reports what the platform says.

import { reportFailure, reportProblems } from '../lifecycle/diagnostics.ts';
import type { Session } from '../lifecycle/session.ts';
import { READ_LIMIT } from '../lifecycle/task.ts';
import type { Task } from '../platforms/task.ts';
import type { Call } from '../plugin/api.ts';
import type { Problem } from '../schema/problem.ts';

/**
 * A destroy begins with an ordinary plan, which drift must not fail. So where the configuration is the one last applied,
 * the plan only warns, and it is the apply that refuses.
 */
export function asDrift(problems: readonly Problem[]): Problem[] {
  const note =
    'This stems from a change outside Steady. Apply refuses until it is put right; destroy works regardless.';
  return problems.map((each) =>
    each.warning ? each : { ...each, warning: true, message: `${each.message}\n\n${note}` },
  );
}

/** Does nothing while the provider has no connection. */
export async function reportLookUps(
  session: Session,
  call: Call,
  subject: string,
  look: (task: Task) => Promise<readonly Problem[]>,
  limit = READ_LIMIT,
): Promise<void> {
  if (!session.connection) return;
  try {
    reportProblems(call, await session.run(call, subject, limit, look), subject);
  } catch (error) {
    reportFailure(call, `plan ${subject}`, error);
  }
}
