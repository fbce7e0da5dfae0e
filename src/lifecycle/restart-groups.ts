// A member of a restart group goes down only while every other one that should be on is up and ready.

import type { Member } from '../guests/members.ts';
import type { Problem } from '../schema/problem.ts';

/** How a member comes out of a plan. */
export interface MemberPlan {
  readonly member: Member;
  readonly restarts: boolean;
  /** Why it is down, if it is and the plan does nothing about it. */
  readonly staysDown: string | undefined;
  /** Those that its apply will know of. */
  readonly peers: readonly Member[];
}

function keyOf({ ref, name }: Member): string {
  return ref?.uuid ?? name;
}

export function describeBlock(restarting: Member, down: Member, why: string): string {
  return `"${down.name}" in restart group "${down.group}" ${why}, so "${restarting.name}" must not go down. Bring that one back, or give it power = "off".`;
}

/** What one run knows of its guests' groups, and their turns. */
export class RestartGroups {
  readonly #heard = new Map<string, Member>();
  readonly #plans = new Map<string, MemberPlan[]>();
  /** By UUID, why the refresh found a member down. */
  readonly foundDown = new Map<string, string | undefined>();
  /** By group, what the latest turn ends with: the name of the guest that failed, if one did. */
  readonly #turns = new Map<string, Promise<string | undefined>>();

  note(member: Member): void {
    this.#heard.delete(member.name);
    this.#heard.set(keyOf(member), member);
  }

  /** By name, id or UUID. */
  find(reference: string): Member | undefined {
    return [...this.#heard.values()].find(({ name, ref }) => [name, ref?.id, ref?.uuid].includes(reference));
  }

  /** What the run has heard of a guest counts before what `member` has on record. */
  peersOf(member: Member, recorded: readonly Member[]): Member[] {
    if (!member.group) return [];
    const unheard = recorded.filter((each) => !this.#heard.has(keyOf(each)));
    return [...unheard, ...this.#heard.values()]
      .filter((each) => each.group === member.group && keyOf(each) !== keyOf(member))
      .sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
  }

  /** From whichever of two members is planned second. It is an error only where the apply could not tell by itself. */
  notePlan(plan: MemberPlan): Problem[] {
    const { group } = plan.member;
    const others = (this.#plans.get(group) ?? []).filter(({ member }) => keyOf(member) !== keyOf(plan.member));
    this.#plans.set(group, [...others, plan]);
    const conflict = (up: MemberPlan, down: MemberPlan): Problem[] => {
      if (!up.restarts || !down.staysDown) return [];
      const isChecked = up.peers.some((each) => keyOf(each) === keyOf(down.member));
      const message = `${describeBlock(up.member, down.member, down.staysDown)}${isChecked ? ' Until then, apply leaves it as it is.' : ''}`;
      return [{ path: ['restart_group'], message, warning: isChecked }];
    };
    const problems = others.flatMap((other) => [...conflict(plan, other), ...conflict(other, plan)]);
    return problems.sort((a, b) => Number(a.warning) - Number(b.warning)).slice(0, 1);
  }

  /** Runs the work of a group's members one at a time, and none after a failure. */
  async takeTurn<T>({ group, name }: Member, work: () => Promise<T>): Promise<T> {
    const earlier = this.#turns.get(group);
    let finish: (failed: string | undefined) => void = () => {};
    this.#turns.set(group, new Promise((resolve) => (finish = resolve)));

    const failed = await earlier;
    if (failed !== undefined) {
      finish(failed);
      throw new Error(
        `"${failed}" in restart group "${group}" failed, so this one was left untouched. Fix that one, then apply again.`,
      );
    }
    try {
      const result = await work();
      finish(undefined);
      return result;
    } catch (error) {
      finish(name);
      throw error;
    }
  }
}
