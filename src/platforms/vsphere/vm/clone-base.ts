// The snapshot that a clone starts from. A linked clone needs one, since only a snapshot keeps the shared disks from
// changing. A template cannot be given one by hand, so Steady does that when the first linked clone asks.

import type { Policy } from '../../../guests/policy-fields.ts';
import { Refusal } from '../../../schema/problem.ts';
import type { Client } from '../wire/client.ts';
import { type Ref, refAt } from '../wire/data.ts';
import { candidates } from '../wire/inventory.ts';
import { asVm, runOnVm } from './edit.ts';
import { type Machine, reread, snapshotNamed, snapshotsOf } from './machine.ts';

const BASE_NAME = 'steady-linked-clones';

/** By server and template, so that clones made together take one snapshot between them. */
const taking = new Map<string, Promise<Ref | undefined>>();

function currentSnapshot({ values }: Machine): Ref | undefined {
  return refAt(values, 'snapshot', 'currentSnapshot');
}

export function lacksBase(source: Machine, policy: Policy): boolean {
  return policy['clone.linked'] && !policy['clone.snapshot'] && !currentSnapshot(source);
}

/** Undefined for a full clone of the source as it is, and for a template that is yet to get its snapshot. */
export function presentBase(source: Machine, policy: Policy): Ref | undefined {
  const name = policy['clone.snapshot'];
  if (!name && !policy['clone.linked']) return undefined;
  const found = name ? snapshotNamed(source, name)?.ref : currentSnapshot(source);
  if (found || (!name && source.isTemplate)) return found;
  const others = candidates(snapshotsOf(source).map((each) => each.name)) || 'none';
  const message = name
    ? `${source.name} has no snapshot ${JSON.stringify(name)}. It has ${others}.`
    : `On vSphere a linked clone starts from a snapshot, and ${source.name} has none. Take one, or make it a template.`;
  throw new Refusal({ path: ['clone', name ? 'snapshot' : 'linked'], message, missing: { kind: 'snapshot', name } });
}

function keyOf(client: Client, source: Machine): string {
  return `${client.settings.origin.host} ${source.ref.id}`;
}

/** While it takes its snapshot a template is a VM for a moment, which no check should see. */
export async function settled(client: Client, source: Machine, signal: AbortSignal): Promise<Machine> {
  const pending = taking.get(keyOf(client, source));
  if (!pending) return source;
  await pending.catch(() => undefined);
  return reread(client, source.ref, signal);
}

export function ensureBase(
  client: Client,
  source: Machine,
  policy: Policy,
  signal: AbortSignal,
): Promise<Ref | undefined> {
  const take = async (): Promise<Ref | undefined> => {
    const fresh = await reread(client, source.ref, signal);
    return presentBase(fresh, policy) ?? asVm(client, fresh, () => takeBase(client, fresh, signal), signal);
  };
  if (!lacksBase(source, policy)) return Promise.resolve(presentBase(source, policy));
  const earlier = taking.get(keyOf(client, source)) ?? Promise.resolve(undefined);
  const next = earlier.then(take, take);
  taking.set(keyOf(client, source), next);
  return next;
}

function countBases(machine: Machine): number {
  return snapshotsOf(machine).filter(({ name }) => name.startsWith(BASE_NAME)).length;
}

async function takeBase(client: Client, machine: Machine, signal: AbortSignal): Promise<Ref | undefined> {
  const name = `${BASE_NAME}-${countBases(machine) + 1}`;
  const request = {
    name,
    description: 'Linked clones share the disks as they were here.',
    memory: false,
    quiesce: false,
  };
  return refAt(await runOnVm(client, machine.ref, 'CreateSnapshot_Task', request, signal));
}

/** After a template was edited, so that the next linked clone has the edit. It must be a VM at this moment. */
export async function renewBase(client: Client, machine: Machine, signal: AbortSignal): Promise<void> {
  if (countBases(machine) > 0) await takeBase(client, machine, signal);
}
