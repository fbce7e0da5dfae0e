// What each difference asks of the guest, judged against what it runs with.

import type { Change, Difference, Impact } from '../guests/change.ts';
import { deviceRulesOf, type ImpactRule, settingRuleAt } from '../guests/rules.ts';
import { SELF, type Spec, valuesAt } from '../guests/spec.ts';
import { pathText } from '../schema/problem.ts';
import { satisfies, unsatisfiedKeys } from './equivalence.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';

export function isPower({ part, path }: Difference): boolean {
  return part === SELF.part && path[0] === 'power';
}

export function isDisruptive({ impact }: Pick<Change, 'impact'>): boolean {
  return impact === 'restart' || impact === 'offline';
}

/** Power is no change of the definition, so it is left out. */
export function withImpacts(guest: KnownGuest, desired: Spec, differences: readonly Difference[]): Change[] {
  const changes = differences
    .filter((difference) => !isPower(difference))
    .map((difference): Change => ({ ...difference, impact: impactOf(guest, desired, difference) }));
  // The two halves of a replacement share a slot, so they happen together.
  return changes.map((change) => {
    const halves = changes.filter((each) => pathText(each.path) === pathText(change.path));
    const worst = (['offline', 'restart'] as const).find((impact) => halves.some((each) => each.impact === impact));
    return worst ? { ...change, impact: worst } : change;
  });
}

function judge<S>(rule: ImpactRule<S> | undefined, situation: S): Impact {
  if (typeof rule === 'object') {
    if (rule.live(situation)) return 'live';
    return rule.otherwise ?? (rule.offline?.(situation) ? 'offline' : 'restart');
  }
  return rule === undefined || rule === 'fixed' ? 'offline' : rule;
}

function impactOf(guest: KnownGuest, desired: Spec, difference: Difference): Impact {
  if (!guest.running) return 'none';
  const ruled = ruledImpact(guest, guest.running, desired, difference);
  const impact = ruled === 'live' && guest.refused.includes(pathText(difference.path)) ? 'restart' : ruled;
  // A volume cannot be deleted, or put in another slot, while the guest has it.
  const givesUp =
    difference.action === 'remove' && difference.part === layoutOf(guest).drives && guest.volumes[difference.slot];
  return impact === 'restart' && (givesUp || ('erases' in difference && difference.erases)) ? 'offline' : impact;
}

function ruledImpact(guest: KnownGuest, running: Spec, desired: Spec, difference: Difference): Impact {
  const { rules, facts } = guest;
  const situation = { slot: difference.slot, running, desired, facts };
  const inGuest = valuesAt(running, difference);

  if (difference.action === 'set') {
    const { key, to } = difference;
    const rule = settingRuleAt(rules, difference, key)?.impact;
    if (!inGuest || (rule !== 'offline' && satisfies(rules, difference, key, desired, running))) return 'none';
    return judge(rule, { ...situation, from: inGuest[key] ?? difference.from, to });
  }
  if (difference.action === 'remove' && !inGuest) return 'none';
  if (difference.action === 'add' && inGuest && !valuesAt(guest.stored, difference)) {
    const isSameDevice = inGuest.kind !== 'volume' && inGuest.kind === valuesAt(desired, difference)?.kind;
    return isSameDevice && unsatisfiedKeys(rules, difference, desired, running).length === 0 ? 'none' : 'restart';
  }
  return judge(deviceRulesOf(rules, difference.part)?.[difference.action], situation);
}
