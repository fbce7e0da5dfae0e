// Time limits and interrupts.

import { messageOf } from '../schema/problem.ts';
import { formatDuration } from '../schema/units.ts';

export interface Limit {
  readonly ms: number;
  /** The attribute that raises it, if any does. */
  readonly setting?: string;
}

/** For reads, which the user cannot tune. */
export const READ_LIMIT: Limit = { ms: 5 * 60_000 };

/** Long enough to send a stalled request again. */
export const CLEANUP_LIMIT: Limit = { ms: 150_000 };

/** Runs `work` until it ends, the user interrupts or time runs out; the error then says which. */
export async function withLimit<T>(
  interruption: AbortSignal,
  limit: Limit,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  const interrupt = (): void => controller.abort(new Error('Interrupted.'));
  const advice = limit.setting ? ` If it only needs longer, raise ${limit.setting}.` : '';
  const expire = (): void => controller.abort(new Error(`Timed out after ${formatDuration(limit.ms)}.${advice}`));
  const timer = setTimeout(expire, limit.ms);
  interruption.addEventListener('abort', interrupt);
  if (interruption.aborted) interrupt();
  try {
    return await work(controller.signal);
  } catch (error) {
    const { aborted, reason } = controller.signal;
    if (!aborted || messageOf(error).includes(messageOf(reason))) throw error;
    const isBare = error instanceof Error && error.name === 'AbortError';
    throw isBare ? reason : new Error(`${messageOf(error).replace(/\b$/, '.')} ${messageOf(reason)}`, { cause: error });
  } finally {
    clearTimeout(timer);
    interruption.removeEventListener('abort', interrupt);
  }
}
