import type { Task } from '../platforms/driver.ts';
import type { Operation } from '../platforms/objects.ts';
import type { Call } from '../plugin/api.ts';
import { log } from '../plugin/log.ts';
import { formatDuration } from '../schema/units.ts';
import { messageOf, warn } from './diagnostics.ts';

export interface Limit {
  readonly ms: number;
  /** The attribute that raises it, if any does. */
  readonly setting?: string;
}

/** For reads, which the user cannot tune. */
export const READ_LIMIT: Limit = { ms: 5 * 60_000 };

/** Long enough to send a stalled request again. */
const CLEANUP_LIMIT: Limit = { ms: 150_000 };

/** Runs `work` until it ends, the user interrupts or time runs out; the error then says which. */
export async function runTask<T>(
  call: Call,
  subject: string,
  limit: Limit,
  work: (task: Task) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  const interrupt = (): void => controller.abort(new Error('Interrupted.'));
  const advice = limit.setting ? ` If it only needs longer, raise ${limit.setting}.` : '';
  const expire = (): void => controller.abort(new Error(`Timed out after ${formatDuration(limit.ms)}.${advice}`));
  const timer = setTimeout(expire, limit.ms);
  call.signal.addEventListener('abort', interrupt);
  if (call.signal.aborted) interrupt();
  try {
    return await work({ signal: controller.signal, warn: (message) => warn(call, `About ${subject}`, message) });
  } catch (error) {
    const { aborted, reason } = controller.signal;
    if (!aborted || messageOf(error).includes(messageOf(reason))) throw error;
    const isBare = error instanceof Error && error.name === 'AbortError';
    throw isBare ? reason : new Error(`${messageOf(error).replace(/\b$/, '.')} ${messageOf(reason)}`, { cause: error });
  } finally {
    clearTimeout(timer);
    call.signal.removeEventListener('abort', interrupt);
  }
}

/** For putting things in order after a failure, which an interrupt must not cut short. */
export function runCleanup<T>(call: Call, subject: string, work: (task: Task) => Promise<T>): Promise<T> {
  const uninterrupted: Call = { signal: new AbortController().signal, report: (diagnostic) => call.report(diagnostic) };
  return runTask(uninterrupted, subject, CLEANUP_LIMIT, work);
}

/** Like `runTask`, for the services beside VMs, which log their progress. */
export function runOperation<T>(
  call: Call,
  subject: string,
  limit: Limit,
  work: (operation: Operation & Task) => Promise<T>,
): Promise<T> {
  return runTask(call, subject, limit, (task) => work({ ...task, log: (message) => log.info(message) }));
}
