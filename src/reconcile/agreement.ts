// What the user agreed to. An apply may do less, never more.

import type { Configuration } from '../guests/configuration.ts';
import { listInWords, refuseIfAny } from '../schema/problem.ts';
import type { KnownGuest } from './known-guest.ts';
import { type ChangePlan, labelsOf, planGuest } from './plan.ts';
import { deletionsOf, describeDeletions } from './volume-plan.ts';

export interface Agreement {
  /** The guest as the plan knew it. */
  readonly guest: KnownGuest;
  readonly plan: ChangePlan;
  /** Settings that an import could not read, so that the plan could not say whether they change. */
  readonly untold: readonly string[];
  /** The same for those that are read only while they are declared, and were not before. */
  readonly unread?: readonly string[];
}

/** The plan for the guest as it is now. Throws if that needs more than was agreed. */
export function planAsAgreed(guest: KnownGuest, configuration: Configuration, agreed: Agreement): ChangePlan {
  const plan = planGuest(guest, configuration);
  refuseIfAny(plan.problems);
  const labels = [...labelsOf(agreed.plan.changes), ...agreed.untold, ...(agreed.unread ?? [])];
  const [allowed, deletions] = [deletionsOf(agreed.guest, agreed.plan.volumes), deletionsOf(guest, plan.volumes)];
  const extras = [
    ...labelsOf(plan.changes)
      .filter((label) => !labels.includes(label))
      .map((label) => `a change to ${label}`),
    ...describeDeletions(guest, plan.volumes)
      .filter((_, index) => !allowed.includes(deletions[index] ?? ''))
      .map((what) => `deleting ${what}`),
    ...(plan.seed?.reason === 'altered' && agreed.plan.seed?.reason !== 'altered' && agreed.untold.length === 0
      ? ['a new seed']
      : []),
    ...(plan.lastChange.restarts === true && agreed.plan.lastChange.restarts !== true ? ['a restart'] : []),
    ...(guest.running && !plan.endsRunning && !agreed.guest.running ? ['a shutdown'] : []),
    ...(!guest.running && plan.endsRunning && agreed.guest.running && agreed.plan.lastChange.restarts !== true
      ? ['a start']
      : []),
  ];
  if (extras.length === 0) return plan;
  throw new Error(
    `The ${guest.rules.kind.noun} has changed since the plan was made, and now needs ${listInWords(extras)}, which the plan did not announce. Plan again.`,
  );
}
