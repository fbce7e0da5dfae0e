import type { FirstBoot } from './first-boot.ts';

/** Keys and values as they stand in a VM's configuration file. */
export type Config = Record<string, string>;

export interface CommandResult {
  exitcode: number;
  'out-data'?: string;
  'err-data'?: string;
}

/** The operating system in a running VM, from one boot to the next. */
export interface Guest {
  bootId: string;
  readyAt: number;
  /** Whether the VM was started with the agent's port. */
  hasAgent: boolean;
  /** Unset without a seed. */
  firstBoot: FirstBoot | undefined;
  /** Commands that the agent started, by process id. Each gives its result once it has one. */
  commands: Map<number, () => CommandResult | undefined>;
}

export interface ContainerParts {
  /** `lxc.*` lines, which the API shows and cannot write. */
  rawLines: [string, string][];
}

export interface QemuProcess {
  pid: number;
  startedAt: number;
  paused: boolean;
  /** NICs that a failed hot-plug left without their network. */
  unplugged?: string[];
  /** Unset when no disk holds an operating system. */
  guest: Guest | undefined;
}

/** A VM or, with `container`, a container. They share ids, pools, locks, snapshots and HA. */
export interface Vm {
  id: number;
  container?: ContainerParts;
  node: string;
  config: Config;
  pending: Config;
  /** Pending deletions, each with whether it also destroys the volume. */
  deletes: Map<string, boolean>;
  snapshots: Map<string, Config>;
  /** What the cloud-init drive still holds for keys that have changed since it was built. */
  staleCloudInit: Map<string, string | undefined>;
  digest: string;
  process: QemuProcess | undefined;
}
