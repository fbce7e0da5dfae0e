/** Lets the guests of each group restart one at a time, and stops a group at its first failure. */
export class RestartGroups {
  /** By group, what the latest turn ends with: the name of the guest that failed, if one did. */
  readonly #turns = new Map<string, Promise<string | undefined>>();

  async takeTurn<T>(group: string, guestName: string, work: () => Promise<T>): Promise<T> {
    const earlier = this.#turns.get(group);
    let finish: (failed: string | undefined) => void = () => {};
    this.#turns.set(group, new Promise((resolve) => (finish = resolve)));

    const failed = await earlier;
    if (failed !== undefined) {
      finish(failed);
      throw new Error(
        `"${failed}" in restart group "${group}" failed, so this one was left untouched. Fix that one, then apply again.`,
      );
    }
    try {
      const result = await work();
      finish(undefined);
      return result;
    } catch (error) {
      finish(guestName);
      throw error;
    }
  }
}
