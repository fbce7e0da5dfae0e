import { createHash } from 'node:crypto';

/** The same key gives the same choices. */
export class Random {
  #draws = 0;

  constructor(private readonly key: string) {}

  /** From 0, and below 1. */
  fraction() {
    return (
      createHash('md5')
        .update(`${this.key} ${this.#draws++}`)
        .digest()
        .readUInt32BE() /
      2 ** 32
    );
  }

  chance(probability: number) {
    return this.fraction() < probability;
  }

  pick<T>(choices: readonly T[]): T | undefined {
    return choices[Math.floor(this.fraction() * choices.length)];
  }

  /** Tries choices, the heavier ones more often, until one applies. It then gives its description. */
  async first<T>(choices: Record<string, Choice<T>>, subject: T): Promise<{ kind: string; text: string } | undefined> {
    const order = Object.entries(choices)
      .map(([kind, [weight, attempt]]) => ({ kind, attempt, rank: this.fraction() ** (1 / weight) }))
      .sort((a, b) => b.rank - a.rank);
    for (const { kind, attempt } of order) {
      const text = await attempt(subject);
      if (text) return { kind, text };
    }
    return undefined;
  }
}

type Description = string | undefined | false;

/** A weight, and an attempt that changes nothing unless it describes what it did. */
export type Choice<T> = [number, (subject: T) => Description | Promise<Description>];
