// The one interface between the resources and a platform.
//
// The core decides; a driver reads and writes. A VM is made in steps: `create` or `clone` gives a stopped VM, the
// core observes it, and one `update` brings it to the configuration. So each field has a single way of being written.
// The core also orders shutdown, update and start, waits for the guest, reads back to verify, and tracks ownership.

import type { Change, Difference } from '../guests/change.ts';
import type { GuestAddresses, Observation, VmRef } from '../guests/observation.ts';
import type { Policy } from '../guests/policy-fields.ts';
import type { Rules } from '../guests/rules.ts';
import type { Spec } from '../guests/vm/spec.ts';
import type { Path, Problem } from '../schema/problem.ts';
import type { ConnectionSettings, PlatformName } from '../schema/provider-fields.ts';
import type { Services } from './objects.ts';

/** What `src/platforms/<name>/index.ts` exports as `platform`. */
export interface Platform<Name extends PlatformName = PlatformName> {
  readonly rules: Rules;
  /** Does no I/O: the first request connects. Throws a Refusal, with paths inside the block, for bad settings. */
  open(settings: ConnectionSettings<Name>, host: DriverHost): Driver;
}

export interface DriverHost {
  readonly env: Readonly<Record<string, string | undefined>>;
  /** Shows under `TF_LOG`. Never pass it a secret. */
  log(message: string): void;
}

export interface Task {
  /** Aborted by Ctrl-C or by the resource's time limit, so a driver needs no limit of its own on long work. */
  readonly signal: AbortSignal;
  /** Shows the user a warning. */
  warn(message: string): void;
  /**
   * Set while the CLI refreshes, which it does in a process that writes nothing. A listing from any time in that
   * process may then be shared: that is as if the refresh had begun with this VM.
   */
  readonly isRefresh?: boolean;
}

/** An observation, with whatever the driver needs to act on that very version of the VM. Only `facts` is saved. */
export type Observed<Native = unknown> = Observation & { readonly native: Native };

export interface Proposal {
  /** Undefined for a VM that is yet to be made. */
  readonly vm: VmRef | undefined;
  /** For a new VM: from the creation defaults, or from the template. Those with unknown values are left out. */
  readonly differences: readonly Difference[];
  readonly desired: Spec;
  readonly policy: Policy;
}

export interface Creation {
  /**
   * The whole configuration over the creation defaults, or over the source's settings. Sticky settings that it does not
   * declare (`host`, a platform's id) are empty. Use what cannot wait: the name, the placement, `fixed` settings.
   */
  readonly desired: Spec;
  readonly policy: Policy;
  /**
   * Call this as soon as the VM exists and is certainly ours, so that state tracks it whatever fails next.
   * On failure or abort, either have called it or leave nothing behind.
   */
  created(vm: VmRef): void;
}

export interface Update {
  /**
   * Removals, then settings, then additions; never empty, and never `power`. Store each, and apply those whose impact
   * is `live` to the guest too. A slot can be removed and added in one update. `offline` changes come only while the
   * VM is off, with impact `none`. An added device's settings are in `desired`, with `size` 0 for "as its source".
   */
  readonly changes: readonly Change[];
  /** What the VM should be afterwards. Write only what `changes` names. Secrets that are not declared read as empty. */
  readonly desired: Spec;
  readonly policy: Policy;
  /** The VM was made in this apply and has never started: the time for `at creation` settings that need its devices. */
  readonly isNew: boolean;
}

export interface Destruction {
  /** Ids of the volumes to delete. Every other volume must survive; if one cannot, refuse and name it, unless `force`. */
  readonly owned: ReadonlySet<string>;
  readonly force: boolean;
  /** Brings the VM down, as cleanly as its disks need. Call it once nothing stands in the way of destroying it. */
  stop(): Promise<void>;
}

/**
 * The guest did not take live changes, such as an unplug. Throw this after doing all the rest, with the stored
 * definition of these paths as it was. The next plan then offers a restart for them.
 */
export class LiveChangeRefused extends Error {
  constructor(
    readonly paths: readonly Path[],
    message: string,
  ) {
    super(message);
  }
}

/** Somebody edited the VM after it was read, and this update has written nothing. The core reads it and tries again. */
export class EditConflict extends Error {}

/** One result of `steady doctor`. */
export interface Checkup {
  readonly topic: 'Settings' | 'Connection' | 'Certificate' | 'Login' | 'Version' | 'Hosts' | 'Storage' | 'Privileges';
  /** A warning is about something that only some configurations need. */
  readonly status: 'ok' | 'warning' | 'failed';
  readonly detail: string;
  /** Commands or steps that put it right, where `detail` does not say. */
  readonly fix?: string;
}

/** Errors are shown as thrown, so they say what failed and what to do. A Refusal points at attributes. */
export interface Driver<Native = unknown> {
  readonly services: Services;

  /** By name, id or UUID. An ambiguous name throws, listing the candidates. */
  find(reference: string, task: Task): Promise<VmRef | undefined>;
  /** Undefined only if the VM is certainly gone, or a stranger has its id. Unreachable or forbidden throws. Never stale. */
  observe(vm: VmRef, task: Task): Promise<Observed<Native> | undefined>;
  /**
   * Asks a running guest once, for a second or two at most. Undefined if it is silent; nothing from before its latest
   * start. Throws only where asking again cannot help, such as a missing privilege.
   */
  addresses(vm: Observed<Native>, task: Task): Promise<GuestAddresses | undefined>;
  /** Asks once whether cloud-init has finished; false while the guest is silent. Throws if cloud-init failed. */
  cloudInitFinished(vm: Observed<Native>, task: Task): Promise<boolean>;

  /**
   * Look-ups that write nothing: networks, storages, images, privileges, whether `wait_for` can succeed. Runs at plan,
   * and again before an apply writes. The core itself looks up the sources of `clone` and `copy_of`.
   */
  inspect(proposal: Proposal, task: Task): Promise<Problem[]>;

  /** Makes a stopped VM without devices. Never adopts an existing one, and names one that a killed apply left. */
  create(creation: Creation, task: Task): Promise<void>;
  /** Makes a stopped copy of `source`, as `policy['clone.*']` says, with a new UUID and new MACs. */
  clone(source: Observed<Native>, creation: Creation, task: Task): Promise<void>;
  /**
   * Throws EditConflict if the VM was edited since `vm` was read. Never starts or stops it. On failure, a volume that it made is
   * either attached in its slot or deleted again.
   */
  update(vm: Observed<Native>, update: Update, task: Task): Promise<void>;
  /**
   * State is about to track the VM. A platform on which names may repeat marks a VM as unfinished until then, so that
   * `create` and `clone` can refuse to make a second one after a killed apply. Writes nothing if there is no mark.
   */
  finish?(vm: Observed<Native>, task: Task): Promise<void>;
  /** Returns once the VM runs. */
  start(vm: Observed<Native>, task: Task): Promise<void>;
  /** Asks the guest to shut down, and waits. False if it still runs after `timeoutMs`. */
  shutDown(vm: Observed<Native>, timeoutMs: number, task: Task): Promise<boolean>;
  /** Returns once the VM is off. */
  powerOff(vm: Observed<Native>, task: Task): Promise<void>;
  /** Deletes the VM with its seed, firmware state and owned volumes, and verifies that they are gone. */
  destroy(vm: Observed<Native>, destruction: Destruction, task: Task): Promise<void>;

  /** Checks the connection, version and privileges, and writes nothing. What it throws counts as a failed connection. */
  examine(task: Task): AsyncIterable<Checkup>;

  close(): Promise<void>;
}
