// The next write that brings a list of rules nearer to the one that is wanted. Pure.
//
// The list is put right from the top. So at any moment a packet meets either its new rule or its old one, and a rule that
// is kept is never missing. Proxmox puts a new rule at the top, so it is added disabled, moved, and only then enabled.

import type { FirewallRule } from '../../../schema/firewall-rules.ts';
import { firewallRules } from '../../../schema/firewall-rules.ts';

export type Step =
  | { readonly action: 'add'; readonly rule: FirewallRule }
  | { readonly action: 'move'; readonly at: number; readonly before: number }
  | { readonly action: 'edit'; readonly at: number; readonly rule: FirewallRule }
  | { readonly action: 'delete'; readonly at: number };

/** What a rule does while it is enabled. */
function effectOf(rule: string): string {
  return firewallRules.encode({ ...firewallRules.decode(rule), enabled: true, description: '' });
}

export function nextStep(present: readonly string[], wanted: readonly string[]): Step | undefined {
  const [effects, wantedEffects] = [present.map(effectOf), wanted.map(effectOf)];
  const kept = new Set<number>();
  let end = 0;
  for (const [index, text] of wanted.entries()) {
    const [rule, later] = [firewallRules.decode(text), wanted.slice(index + 1)];
    const alike = present.flatMap((_, at) => (!kept.has(at) && effects[at] === wantedEffects[index] ? at : []));
    const at =
      alike.find((each) => present[each] === text) ?? alike.find((each) => !later.includes(present[each] ?? ''));
    if (at === undefined) return { action: 'add', rule: { ...rule, enabled: rule.enabled && index === 0 } };
    const isInTheWay = (other: string, offset: number): boolean =>
      firewallRules.decode(other).enabled && wantedEffects.includes(effects[end + offset] ?? '', index + 1);
    if (at < end || present.slice(end, at).some(isInTheWay)) return { action: 'move', at, before: end };
    if (present[at] !== text) return { action: 'edit', at, rule };
    kept.add(at);
    end = at + 1;
  }
  const at = present.findLastIndex((_, each) => !kept.has(each));
  return at < 0 ? undefined : { action: 'delete', at };
}
