import { forbid, rejectParams } from '../errors.ts';

interface Grants {
  privileges(id: string, path: string): ReadonlyMap<string, boolean>;
}

/** Who makes a request: a user, or one of a user's tokens. */
export class Caller {
  readonly id: string;
  readonly #access: Grants;

  constructor(access: Grants, id: string) {
    this.#access = access;
    this.id = id;
  }

  get user(): string {
    return userOf(this.id);
  }

  /** A token of root@pam has every privilege, and still is not root. */
  get isRoot(): boolean {
    return this.id === 'root@pam';
  }

  has(path: string, ...anyOf: string[]): boolean {
    const held = this.#access.privileges(this.id, path);
    return anyOf.some((privilege) => held.has(privilege));
  }

  need(path: string, ...anyOf: string[]): void {
    if (!this.has(path, ...anyOf)) forbid(`${path}, ${anyOf.join('|')}`);
  }

  /** A VM that is being created may also draw on the pool that it will join. */
  needOnVm(vmid: number, pool: string | undefined, ...anyOf: string[]): void {
    if (!pool || !this.has(`/pool/${pool}`, ...anyOf)) this.need(`/vms/${vmid}`, ...anyOf);
  }

  needRootFor(parameter: string): void {
    if (!this.isRoot) rejectParams({ [parameter]: 'Only root may use this option.' });
  }
}

export function userOf(id: string): string {
  return id.split('!')[0] ?? id;
}
