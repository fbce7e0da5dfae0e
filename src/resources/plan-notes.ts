// What a plan hands on in private state, beside what is stored. The CLI gives a replacement's first answer to its second
// question, and the last answer to the deletion. None of it is ever saved in state.

import type { Session } from '../lifecycle/session.ts';
import { poll } from '../platforms/shared/waiting.ts';
import type { Instance, ObjectValue } from '../plugin/api.ts';
import { type Inputs, isObject } from '../schema/inputs.ts';

const TAINT_PATIENCE_MS = 1000;

export interface PlanNotes {
  /** The prior state, which the second question lacks. */
  readonly predecessor?: ObjectValue;
  /** What the successor attaches, and so the deletion must leave. */
  readonly spared?: readonly string[];
  /** The guests whose drives the plan said would be emptied. */
  readonly ejects?: readonly string[];
}

export function planNotesIn(privateState: unknown): PlanNotes {
  return isObject(privateState) && isObject(privateState.plan) ? privateState.plan : {};
}

/** Without `notes`, private state as it is stored. */
export function withPlanNotes(privateState: unknown, notes?: PlanNotes): unknown {
  const { plan: _, ...stored } = isObject(privateState) ? privateState : ({} as Inputs);
  if (notes) return { ...stored, plan: notes };
  return Object.keys(stored).length > 0 ? stored : undefined;
}

/** What a plan for a new resource replaces, if anything. `label` is what its refresh noted a tainted one under. */
export async function predecessorOf(
  session: Session,
  label: string,
  privateState: unknown,
  signal: AbortSignal,
): Promise<Instance | undefined> {
  const { predecessor } = planNotesIn(privateState);
  if (predecessor) return { state: predecessor, privateState: withPlanNotes(privateState) };
  // A resource that is not tainted is planned within moments of its refresh.
  const { ledger } = session;
  await poll(async (elapsedMs) => ledger.unplanned(label) === undefined || elapsedMs > TAINT_PATIENCE_MS || undefined, {
    signal,
  });
  return ledger.unplanned(label) as Instance | undefined;
}
