// What the conformance suite runs against: a sandbox of the test file's own, or a real node that variables name.
import type { Feature, OutsideData } from '../conformance/platform.ts';
import type { Json } from '../support/cli-output.ts';

// Not the provider's own variable, so that nobody's production cluster is used by accident.
export const realEndpoint = process.env.STEADY_PROXMOX_ENDPOINT;

export async function openServer(): Promise<Server> {
  if (realEndpoint) return (await import('./real-server.ts')).openRealServer();
  return (await import('./sandbox-server.ts')).sandboxServer;
}

export interface Located {
  vmid: number;
  node: string;
  name: string;
  running: boolean;
  /** Where the server can tell: new whenever the guest boots. */
  bootId?: string;
}

export type CallVm = (name: string, method: string, below: string, params?: Json) => Promise<Json>;

export interface Server {
  /** The `proxmox` block's settings, with the role that the guide tells users to make. */
  connection: Record<string, unknown>;
  /** The same, logged in as root@pam. */
  rootConnection: Record<string, unknown>;
  networks: [string, string];
  /** The second holds files. */
  storages: [string, string];
  node: string;
  lacks: Partial<Record<Feature, string>>;
  /** As root. Waits for the task if one starts. */
  call(method: string, path: string, params?: Json): Promise<Json>;
  vms(): Promise<Located[]>;
  /** Those that succeeded, oldest first. `at` orders them across VMs. */
  tasksOf(vm: Located): Promise<{ type: string; at: number }[]>;
  hasVolume(volid: string): Promise<boolean>;
  addVm(vmid: number, config: Json, bootable: boolean): Promise<void>;
  /** Undefined ends what was asked before. */
  misbehave(vm: Located, how: 'silent agent' | 'no shutdown' | undefined): Promise<void>;
  data?(call: CallVm, freeId: () => number): OutsideData;
}
