import { pause } from '../../shared/waiting.ts';

const QUIET_MS = 3;
const LONGEST_GATHER_MS = 25;
const LARGEST_BATCH = 200;

/** Gathers concurrent callers into one request. A request is sent after each of its callers asked, so none is stale. */
export class Batcher<Key, Result> {
  #open: { keys: Key[]; result: Promise<Result> } | undefined;

  constructor(private readonly send: (keys: readonly Key[]) => Promise<Result>) {}

  ask(key: Key): Promise<Result> {
    if (!this.#open || this.#open.keys.length >= LARGEST_BATCH) {
      const keys: Key[] = [];
      this.#open = { keys, result: this.#gather(keys) };
    }
    this.#open.keys.push(key);
    return this.#open.result;
  }

  async #gather(keys: Key[]): Promise<Result> {
    const deadline = Date.now() + LONGEST_GATHER_MS;
    let gathered: number;
    do {
      gathered = keys.length;
      await pause(QUIET_MS);
    } while (keys.length > Math.max(gathered, 1) && Date.now() < deadline);
    if (this.#open?.keys === keys) this.#open = undefined;
    return this.send(keys);
  }
}
