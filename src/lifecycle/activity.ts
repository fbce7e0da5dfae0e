// The CLI runs resources side by side, and orders them only by their references. So what stands in the way of one may
// be about to go, and it is worth waiting while the run is busy with others.

import { poll } from '../platforms/shared/waiting.ts';

/** The CLI starts the next resource well within this. */
const QUIET_MS = 1000;
const LONGEST_WAIT_MS = 300_000;

export class Activity {
  #working = 0;
  #lastEndedAt = 0;

  async during<T>(work: () => Promise<T>): Promise<T> {
    this.#working++;
    try {
      return await work();
    } finally {
      this.#working--;
      this.#lastEndedAt = performance.now();
    }
  }

  /** From within `during`: asks until the answer `isClear`, or the rest of the run has gone quiet. Returns the last one. */
  async outlast<T>(ask: () => Promise<T>, isClear: (answer: T) => boolean, signal: AbortSignal): Promise<T> {
    const first = await ask();
    if (isClear(first)) return first;
    this.#working--;
    try {
      const last = await poll(
        async (elapsedMs) => {
          const quietMs = this.#working > 0 ? 0 : Math.min(elapsedMs, performance.now() - this.#lastEndedAt);
          const answer = await ask();
          return isClear(answer) || quietMs > QUIET_MS || elapsedMs > LONGEST_WAIT_MS ? { answer } : undefined;
        },
        { signal, firstMs: 250, longestMs: 2000 },
      );
      return last.answer;
    } finally {
      this.#working++;
    }
  }
}
