/** Lets the VMs of each group restart one at a time, and stops a group at its first failure. */
export class RestartGroups {
  /** By group, what the latest turn ends with: the name of the VM that failed, if one did. */
  readonly #turns = new Map<string, Promise<string | undefined>>();

  async takeTurn<T>(group: string, vmName: string, work: () => Promise<T>): Promise<T> {
    const earlier = this.#turns.get(group);
    let finish: (failedVm: string | undefined) => void = () => {};
    this.#turns.set(group, new Promise((resolve) => (finish = resolve)));

    const failedVm = await earlier;
    if (failedVm !== undefined) {
      finish(failedVm);
      throw new Error(
        `"${failedVm}" in restart group "${group}" failed, so this VM was left untouched. Fix that one, then apply again.`,
      );
    }
    try {
      const result = await work();
      finish(undefined);
      return result;
    } catch (error) {
      finish(vmName);
      throw error;
    }
  }
}
