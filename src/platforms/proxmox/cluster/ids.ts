import { numberOf } from '../../shared/rows.ts';
import type { Api } from '../wire/client.ts';
import { says } from '../wire/errors.ts';

/** Proxmox reserves no ids. This keeps one process from racing itself; a race with others is lost and retried. */
export class VmIds {
  private readonly spokenFor = new Set<number>();

  constructor(private readonly api: Api) {}

  /** Keeps an id from being handed out by this process. */
  reserve(id: number): void {
    this.spokenFor.add(id);
  }

  /** Unlike any listing, this also counts the guests that we have no right to see. */
  async isFree(id: number | string, signal: AbortSignal): Promise<boolean> {
    try {
      await this.api.get('/cluster/nextid', { vmid: id }, signal);
      return true;
    } catch (error) {
      if (says(error, /already exists/)) return false;
      throw error;
    }
  }

  /** `inUse` only saves asking about those ids one by one. */
  async take(inUse: { has(id: string): boolean }, signal: AbortSignal): Promise<number> {
    const lowest = numberOf(await this.api.get('/cluster/nextid', {}, signal));
    for (let id = lowest; ; id++) {
      if (this.spokenFor.has(id) || (id !== lowest && inUse.has(String(id)))) continue;
      this.reserve(id);
      if (id === lowest || (await this.isFree(id, signal))) return id;
    }
  }
}
