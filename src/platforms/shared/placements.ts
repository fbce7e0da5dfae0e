// Choosing hosts for the new guests of one run, which count each other although none of them uses memory yet.

export interface Candidate {
  readonly name: string;
  readonly freeMemory: number;
  /** How many of the guest's spread group it has, beside those that this run has placed. */
  readonly members: number;
  /** The guest has to be made elsewhere, and migrated. */
  readonly isIndirect?: boolean;
}

export class Placements {
  readonly #placed: { readonly host: string; readonly memory: number; readonly group: string }[] = [];
  /** As first seen. Later figures would count again the guests that have started since. */
  readonly #freeMemory = new Map<string, number>();

  /** Keeps a spread group apart, then spares a migration, then takes the most free memory, then the first by name. */
  choose(
    candidates: readonly Candidate[],
    guest: { readonly memory: number; readonly group: string },
    reserves: boolean,
  ): string {
    const ranked = candidates.map(({ name, freeMemory, members, isIndirect = false }) => {
      const here = this.#placed.filter(({ host }) => host === name);
      if (!this.#freeMemory.has(name)) this.#freeMemory.set(name, freeMemory);
      const free = here.reduce((left, { memory }) => left - memory, this.#freeMemory.get(name) ?? 0);
      return {
        name,
        free,
        isIndirect: Number(isIndirect),
        members: members + here.filter(({ group }) => group && group === guest.group).length,
      };
    });
    const [best] = ranked.sort(
      (a, b) => a.members - b.members || a.isIndirect - b.isIndirect || b.free - a.free || (a.name < b.name ? -1 : 1),
    );
    if (best && reserves) this.#placed.push({ ...guest, host: best.name });
    return best?.name ?? '';
  }
}
