import { poll, retry } from '../../shared/waiting.ts';
import type { Client } from '../wire/client.ts';
import { type Data, textAt } from '../wire/data.ts';
import { isFault } from '../wire/fault.ts';
import { runOnVm } from './edit.ts';
import type { Machine } from './machine.ts';

const START_ATTEMPTS = 6;

async function isIn(client: Client, { ref }: Machine, state: string, signal: AbortSignal): Promise<boolean> {
  return textAt(await client.properties.require(ref, ['runtime.powerState'], signal), 'runtime.powerState') === state;
}

/** Being in that state already, as after somebody else's click, is no failure. */
async function switchTo(
  client: Client,
  machine: Machine,
  method: string,
  state: string,
  signal: AbortSignal,
  request: Data = {},
): Promise<void> {
  try {
    await runOnVm(client, machine.ref, method, request, signal);
  } catch (error) {
    if (!isFault(error, 'InvalidPowerState') || !(await isIn(client, machine, state, signal))) throw error;
  }
}

/** Without a host, DRS chooses one. Just after a clone or an edit, vCenter can still take the VM for busy. */
export function start(client: Client, machine: Machine, isPinned: boolean, signal: AbortSignal): Promise<void> {
  const request = { host: isPinned && machine.onVcenter ? machine.host?.ref : undefined };
  return retry(() => switchTo(client, machine, 'PowerOnVM_Task', 'poweredOn', signal, request), {
    signal,
    firstMs: 250,
    when: (error, attempt) => isFault(error, 'InvalidState') && attempt < START_ATTEMPTS,
  });
}

export function powerOff(client: Client, machine: Machine, signal: AbortSignal): Promise<void> {
  return switchTo(client, machine, 'PowerOffVM_Task', 'poweredOff', signal);
}

export async function shutDown(
  client: Client,
  machine: Machine,
  timeoutMs: number,
  signal: AbortSignal,
): Promise<boolean> {
  const ask = async (): Promise<boolean> => {
    try {
      await client.session.call('ShutdownGuest', machine.ref, {}, { signal, repeatable: true });
      return true;
    } catch (error) {
      // A guest that has only just started does not run VMware Tools yet.
      if (isFault(error, 'ToolsUnavailable', 'InvalidPowerState', 'TaskInProgress')) return false;
      throw error;
    }
  };
  let heard = false;
  const outcome = async (elapsedMs: number): Promise<boolean | undefined> => {
    if (!heard) heard = await ask();
    if (await isIn(client, machine, 'poweredOff', signal)) return true;
    return elapsedMs >= timeoutMs ? false : undefined;
  };
  return poll(outcome, { signal, firstMs: 25 });
}
