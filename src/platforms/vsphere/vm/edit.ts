// Running tasks on a VM.

import { retry } from '../../shared/waiting.ts';
import type { Client } from '../wire/client.ts';
import { type Data, dataAt, itemsAt, type Ref, textAt, type Value } from '../wire/data.ts';
import { isFault } from '../wire/fault.ts';
import { type Machine, reread } from './machine.ts';
import { Reconfiguration } from './reconfiguration.ts';

const ATTEMPTS = 3;
/** For tidying up after an abort. */
export const CLEANUP_MS = 30_000;

/** A VM's task can stop at a question, and would wait for ever. */
export function runOnVm(
  client: Client,
  vm: Ref,
  method: string,
  parameters: Data,
  signal: AbortSignal,
): Promise<Value> {
  const whileSlow = async (): Promise<void> => {
    // An outage is no reason to cancel the task: the next poll asks again.
    const values = await client.properties.read(vm, ['runtime.question'], signal).catch(() => undefined);
    const question = dataAt(values, 'runtime.question');
    if (!question) return;
    // Linux locks the door of a mounted CD. Changing the medium is what was asked for, so the answer is yes.
    const isDoorLock = itemsAt(question, 'message').some(({ id }) => id === 'msg.cdromdisconnect.locked');
    const yes = itemsAt(question, 'choice', 'choiceInfo').find(({ label }) => /yes$/i.test(textAt(label) ?? ''));
    if (!isDoorLock || !yes) throw new Error(`The VM waits for an answer in vSphere: ${textAt(question, 'text')}`);
    await client.session.call('AnswerVM', vm, { questionId: question.id, answerChoice: yes.key }, { signal });
  };
  return client.tasks.run(method, vm, parameters, { signal, whileSlow });
}

/** Fails with `ConcurrentAccess` if the VM was edited since it was read. */
export async function send(client: Client, edit: Reconfiguration, signal: AbortSignal): Promise<void> {
  const spec = edit.toSpec();
  if (spec) await runOnVm(client, edit.machine.ref, 'ReconfigVM_Task', { spec }, signal);
}

/** For an edit that follows from the VM as it is, and so can be worked out again after someone else's. */
export async function editAfresh(
  client: Client,
  vm: Ref,
  build: (edit: Reconfiguration) => void | Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const attempt = async (): Promise<void> => {
    const edit = new Reconfiguration(await reread(client, vm, signal));
    await build(edit);
    await send(client, edit, signal);
  };
  await retry(attempt, {
    when: (error, count) => isFault(error, 'ConcurrentAccess') && count < ATTEMPTS,
    signal,
    firstMs: 20,
  });
}

export async function markAsTemplate(client: Client, vm: Ref, signal: AbortSignal): Promise<void> {
  await client.tasks.whenIdle(vm, signal, () => client.session.call('MarkAsTemplate', vm));
}

/** A template is in no pool. It joins the one named if that is in its host's cluster, and else the root pool. */
export async function markAsVm(
  client: Client,
  { ref, name, host, tree }: Machine,
  signal: AbortSignal,
  poolName = '',
): Promise<void> {
  const named = poolName ? tree.matching('resource pool', poolName) : [];
  const pool = named.find((each) => tree.clusterOf(each) === tree.clusterOf(host)) ?? tree.rootPoolOf(host);
  if (!pool) throw new Error(`The user may not see the cluster of the template ${name}. Grant read access.`);
  await client.tasks.whenIdle(ref, signal, () =>
    client.session.call('MarkAsVirtualMachine', ref, { pool: pool.ref, host: host?.ref }),
  );
}

/** A template takes no edits, so it is a VM for as long as `work` runs. */
export async function asVm<T>(
  client: Client,
  machine: Machine,
  work: () => Promise<T>,
  signal: AbortSignal,
): Promise<T> {
  if (!machine.isTemplate) return work();
  await markAsVm(client, machine, signal);
  try {
    return await work();
  } finally {
    // An interrupted edit must not leave it a VM.
    await markAsTemplate(client, machine.ref, signal.aborted ? AbortSignal.timeout(CLEANUP_MS) : signal);
  }
}
