// What the conformance suite needs of a platform. An implementation asks the platform itself, never Steady's driver.
// Tests run concurrently on one platform, each with VM names of its own.

export interface VmView {
  id: string;
  uuid: string;
  running: boolean;
  /** Differs after every start of the guest's process. */
  boot: string;
  template: boolean;
  description: string;
  /** Sorted. */
  tags: string[];
  /** These and the devices are from the stored definition. */
  cpus: number;
  memoryMiB: number;
  firmware: 'bios' | 'efi';
  /** Hard disks only, by slot. `volume` is spelt as in the `volumes` output. */
  disks: Record<string, { volume: string; sizeMiB: number; storage: string }>;
  /** By slot, with MACs in lower case. */
  nics: Record<string, { mac: string; network: string }>;
  /** In the platform's own words: whatever is stored but not in effect. Empty while the VM is off. */
  pending: string[];
  /** The whole stored definition as the platform gives it, without run-time figures. Any write that matters alters it. */
  definition: string;
}

export interface TemplateRequest {
  name: string;
  /** `scsi0` then holds a guest that runs an agent, takes DHCP, unplugs devices and shuts down when asked. */
  bootable?: boolean;
  cpus: number;
  memoryMiB: number;
  description: string;
  /** `scsi0`, `scsi1` and so on, each of 1 GiB. */
  disks: number;
  /** `net0` on `networks[0]`, `net1` on `networks[1]`. */
  nics: number;
}

/** What some platform, or its stand-in, cannot do. */
export type Feature =
  | 'linked clones'
  | 'serial ports'
  | 'deferred changes'
  | 'tpm'
  | 'spice'
  | 'marks'
  | 'external snapshots'
  | 'managed storage';

/** A storage for disks and images that no other test uses. */
export interface SpareStorage {
  name: string;
  /** Its volumes stay, and `data.find` still finds them. The last two are libvirt's; elsewhere they mean `offline`. */
  takeAway(how?: 'offline' | 'unmounted' | 'undefined'): Promise<void>;
  /** Does nothing unless it is away. */
  bringBack(): Promise<void>;
}

/** What guests and administrators do to data. Volumes are spelt as in the `volumes` output, and VMs go by name. */
export interface OutsideData {
  /** Writes to the volume, as a guest would, and returns a mark that replaces its former one. Needs `marks`. */
  mark(volume: string): Promise<string>;
  /** Undefined if the volume is gone. One that was never marked has no mark, or one that `mark` did not return. */
  markOn(volume: string): Promise<string | undefined>;
  /** The volumes that hold this mark now. A move, a rename and a copy carry it, and a new volume of the same name does not. */
  find(mark: string): Promise<string[]>;
  /** The same for every mark at once. A mark that is nowhere has no entry. */
  marks(): Promise<Map<string, string[]>>;

  /** A stopped VM that Steady knows nothing of, with `disks` disks of its own (default 0). */
  makeVm(name: string, disks?: number): Promise<void>;
  /** `slot` is `scsiN`. The volume may be in another VM as well, while at most one of them runs. */
  attach(name: string, slot: string, volume: string): Promise<void>;
  /** Keeps the volume, which Proxmox lists as `unusedN` if it bears the VM's id. */
  detach(name: string, slot: string): Promise<void>;
  /** From under whatever stopped VM has it. */
  deleteVolume(volume: string): Promise<void>;
  /** Deletes the volume, and makes a blank one of the same name, format and size. A stopped VM that had it has the new one. */
  replaceWithStranger(volume: string): Promise<void>;
  /** Through the VM that has it, if any. */
  grow(volume: string, sizeMiB: number): Promise<void>;
  /** Moves a disk to another storage, deletes the original, and returns the new id. */
  move(name: string, slot: string, storage: string): Promise<string>;

  snapshot(name: string, snapshot: string): Promise<void>;
  /** Sorted. Empty if there is no such VM. */
  snapshots(name: string): Promise<string[]>;
  revert(name: string, snapshot: string): Promise<void>;
  deleteSnapshot(name: string, snapshot: string): Promise<void>;
  /** Puts an overlay on every disk, and returns the overlays by slot. Needs `external snapshots`, as does the next. */
  externalSnapshot(name: string, snapshot: string): Promise<Record<string, string>>;
  /** Merges the running VM's overlays into their bases and forgets the snapshot. The overlays' files stay. */
  commitSnapshot(name: string, snapshot: string): Promise<void>;

  /** The stopped VM, without snapshots, comes back as from a backup: the same name and disks, and a new UUID. */
  restoreWithNewUuid(name: string): Promise<void>;
  /** Takes the stopped VM, without snapshots, off the platform and leaves its disks. The result brings it back. */
  unregister(name: string): Promise<() => Promise<void>>;
  spareStorage(name: string): Promise<SpareStorage>;

  /** In a new drive of a stopped VM that has none. */
  mountIso(name: string, volume: string): Promise<void>;
  /** What the VM's drives hold, by its stored definition. */
  media(name: string): Promise<string[]>;
  /** Proxmox's `protection`, or the note that stands for it on the other platforms. */
  setProtection(name: string, isProtected: boolean): Promise<void>;
}

export interface TestPlatform {
  name: 'libvirt' | 'proxmox' | 'vsphere';
  /** A `provider "steady"` block, with `storages[0]` as its default storage. */
  provider: string;
  /** What that block says, for tests that call the provider's handlers directly. */
  providerSettings: Record<string, unknown>;
  /** The same block, for an address on this machine where nothing listens. */
  unreachableProvider: string;
  /** The first has DHCP. */
  networks: [string, string];
  storages: [string, string];
  /** The reason, for each feature that is lacking. */
  lacks: Partial<Record<Feature, string>>;

  /** Made the way an administrator would, without Steady's marks, with the agent's channel, and never started. */
  makeTemplate(request: TemplateRequest): Promise<void>;
  /** Undefined if there is no VM of that name. Fails if there are two. */
  view(name: string): Promise<VmView | undefined>;
  /** Every start and stop of the VM, oldest first. `at` is a time or a counter that orders events across VMs. */
  powerHistory(name: string): Promise<{ at: number; running: boolean }[]>;
  volumeExists(volume: string): Promise<boolean>;
  /** The IPv4 address that the network gave to this NIC. */
  leasedAddress(name: string, mac: string): Promise<string | undefined>;

  /** Edits by someone else. Those of the definition leave a running guest as it is, where the platform can. */
  outside: {
    setMemory(name: string, memoryMiB: number): Promise<void>;
    setDescription(name: string, description: string): Promise<void>;
    /** In the next free slot, on `networks[0]`. */
    addNic(name: string): Promise<void>;
    /** Makes a 1 GiB volume that can outlive the VM, attaches it, and returns its id. */
    attachDisk(name: string, slot: string): Promise<string>;
    /** Gives the stopped VM something that Steady does not model, and returns text that `definition` then holds. */
    addUnmodelled(name: string): Promise<string>;
    powerOn(name: string): Promise<void>;
    powerOff(name: string): Promise<void>;
    /** From now on the running guest's agent hangs or says nothing. */
    silenceAgent(name: string): Promise<void>;
    /** From now on the guest ignores requests to shut down. Nothing to do where a VM without a system never heeds them. */
    ignoreShutdown(name: string): Promise<void>;
    /** Powers it off and deletes it with its disks. Does nothing if there is no such VM. */
    delete(name: string): Promise<void>;
  };
  data: OutsideData;
}

/** `test/<name>/platform.ts` exports `openPlatform(): Promise<TestPlatform>`. */
export const platform: TestPlatform = await (
  await import(`../${process.env.STEADY_PLATFORM}/platform.ts`)
).openPlatform();
