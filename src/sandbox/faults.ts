/** Injected faults, each of which strikes a set number of times. */
export class Faults<T extends { times?: number; skip?: number }> {
  readonly #armed = new Set<{ fault: T; left: number; spared: number }>();

  add(fault: T): () => void {
    const entry = { fault, left: fault.times ?? 1, spared: fault.skip ?? 0 };
    if (entry.left > 0) this.#armed.add(entry);
    return () => void this.#armed.delete(entry);
  }

  take(matches: (fault: T) => boolean): T | undefined {
    for (const entry of this.#armed) {
      if (!matches(entry.fault) || entry.spared-- > 0) continue;
      if (--entry.left === 0) this.#armed.delete(entry);
      return entry.fault;
    }
    return undefined;
  }
}
