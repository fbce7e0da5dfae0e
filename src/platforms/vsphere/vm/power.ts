import { poll } from '../../shared/waiting.ts';
import type { Client } from '../wire/client.ts';
import { textAt } from '../wire/data.ts';
import { isFault } from '../wire/fault.ts';
import { runOnVm } from './edit.ts';
import type { Machine } from './machine.ts';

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
): Promise<void> {
  try {
    await runOnVm(client, machine.ref, method, {}, signal);
  } catch (error) {
    if (!isFault(error, 'InvalidPowerState') || !(await isIn(client, machine, state, signal))) throw error;
  }
}

export function start(client: Client, machine: Machine, signal: AbortSignal): Promise<void> {
  return switchTo(client, machine, 'PowerOnVM_Task', 'poweredOn', signal);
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
