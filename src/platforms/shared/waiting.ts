// The one poll and the one retry.

import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

export interface Pace {
  readonly signal?: AbortSignal | undefined;
  readonly firstMs?: number;
  readonly longestMs?: number;
}

/** Throws the signal's own reason. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return sleep(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** Asks until there is an answer. Each pause is a fraction of the time so far, so quick work is noticed quickly. */
export async function poll<T>(
  ask: (elapsedMs: number) => Promise<T | undefined>,
  { signal, firstMs = 15, longestMs = 1000 }: Pace = {},
): Promise<T> {
  const start = performance.now();
  for (;;) {
    const answer = await ask(performance.now() - start);
    if (answer !== undefined) return answer;
    await pause(Math.min(Math.max((performance.now() - start) / 10, firstMs), longestMs), signal);
  }
}

export interface Persistence extends Pace {
  /** Whether to try again after this failure. `attempt` counts from 1. */
  when(error: unknown, attempt: number, elapsedMs: number): boolean | Promise<boolean>;
}

/** Pauses double, spread at random so that parallel callers do not collide again. An abort throws the last failure. */
export async function retry<T>(
  work: (attempt: number) => Promise<T>,
  { when, signal, firstMs = 100, longestMs = 5000 }: Persistence,
): Promise<T> {
  const start = performance.now();
  for (let attempt = 1; ; attempt++) {
    try {
      return await work(attempt);
    } catch (error) {
      if (!(await when(error, attempt, performance.now() - start))) throw error;
      const ms = Math.min(firstMs * 2 ** (attempt - 1), longestMs) * (0.5 + Math.random());
      await pause(ms, signal).catch(() => Promise.reject(error));
    }
  }
}

/** Stops waiting for work that others share, without stopping it. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  // One operation may ask about hundreds of objects at once.
  setMaxListeners(0, signal);
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(signal.reason);
    if (signal.aborted) giveUp();
    signal.addEventListener('abort', giveUp);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', giveUp));
  });
}

const GRACE_MS = 15_000;

/** Runs work that must not be dropped halfway. Its signal follows `signal` after a period of grace. */
export async function withGrace<T>(signal: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const late = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const countDown = (): void => {
    timer = setTimeout(() => late.abort(signal.reason), GRACE_MS);
  };
  if (signal.aborted) countDown();
  signal.addEventListener('abort', countDown);
  try {
    return await work(late.signal);
  } finally {
    clearTimeout(timer);
    signal.removeEventListener('abort', countDown);
  }
}
