// Asks the platform whether the rest of a restart group is ready, and waits for a member's turn.

import pMap from 'p-map';
import type { Member } from '../guests/members.ts';
import { waitsForAddress } from '../guests/policy-fields.ts';
import type { Task } from '../platforms/task.ts';
import { newGuest } from '../reconcile/baseline.ts';
import { whyDown } from '../reconcile/readiness.ts';
import type { Caller } from './diagnostics.ts';
import { describeBlock } from './restart-groups.ts';
import type { GuestContext } from './session.ts';
import type { Limit } from './task.ts';
import { askAddresses } from './wait.ts';

const ASKED_AT_ONCE = 8;

export interface Turn {
  readonly member: Member;
  /** As its private state has them. */
  readonly peers: readonly Member[];
}

async function whyNotReady(context: GuestContext, peer: Member, task: Task): Promise<string | undefined> {
  if (peer.power === 'off') return undefined;
  if (!peer.ref) return 'has not been made yet';
  const type = peer.type ?? 'vm';
  const { driver, rules } = type === context.rules.kind.type ? context : await context.session.contextFor(type);
  const observed = await driver.observe(peer.ref, task);
  if (!observed) return undefined;
  if (observed.power === 'paused') return 'is paused';
  const addresses = waitsForAddress(peer.waitFor) ? await askAddresses(driver, observed, task) : undefined;
  const why = whyDown(newGuest(rules, false, observed), peer, addresses);
  if (why || observed.power === 'off' || !peer.waitFor['wait_for.cloud_init'] || !driver.cloudInitFinished) return why;
  return driver.cloudInitFinished(observed, task).then(
    (isDone) => (isDone ? undefined : 'does not report that cloud-init has finished'),
    () => 'does not report that cloud-init has succeeded',
  );
}

/** Why the member must not go down now. */
export async function findBlock(
  context: GuestContext,
  { member, peers }: Turn,
  task: Task,
): Promise<string | undefined> {
  const ask = async (peer: Member): Promise<string | undefined> => {
    const why = await whyNotReady(context, peer, task);
    return why && describeBlock(member, peer, why);
  };
  const all = context.session.restartGroups.peersOf(member, peers);
  return (await pMap(all, ask, { concurrency: ASKED_AT_ONCE })).find(Boolean);
}

/** A member that is down may be waiting for its own turn, or be started by this run. So one that finds it down steps back. */
export async function inTurn<T>(
  context: GuestContext,
  turn: Turn,
  { call, subject, limit }: { readonly call: Caller; readonly subject: string; readonly limit: Limit },
  work: () => Promise<T>,
): Promise<T> {
  const { session } = context;
  for (let hasWaitedInVain = false; ; ) {
    const outcome = await session.restartGroups.takeTurn(turn.member, async () => {
      const block = await session.run(call, subject, limit, (task) => findBlock(context, turn, task));
      return block === undefined ? { result: await work() } : { block };
    });
    if ('result' in outcome) return outcome.result as T;
    if (hasWaitedInVain) throw new Error(`${outcome.block} If it has left the group, give the group a new name.`);
    const wait = (task: Task): Promise<string | undefined> =>
      session.activity.outlast(
        () => findBlock(context, turn, task),
        (block) => !block,
        task.signal,
      );
    hasWaitedInVain = (await session.run(call, subject, limit, wait)) !== undefined;
  }
}
