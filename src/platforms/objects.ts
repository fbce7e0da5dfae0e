// What a platform offers beside VMs. Sizes are bytes. A `find` answers undefined only when the platform says that the
// thing is gone: unreachable or forbidden must throw. Deleting what is already gone succeeds.

/** One resource's operation. The signal also carries its time limit. */
export interface Operation {
  readonly signal: AbortSignal;
  /** Writes a line to the provider's log. */
  readonly log: (message: string) => void;
}

export interface Services {
  readonly images: ImageService;
  readonly disks: DiskService;
  readonly snapshots: SnapshotService;
  readonly inventory: InventoryService;
  /** libvirt only. */
  readonly networks?: NetworkService;
  /** libvirt only. */
  readonly storages?: StorageService;
}

/** Where a new volume goes. Without `storage`: the provider's if that can hold it, else the only candidate. */
export interface Placement {
  readonly storage?: string;
  /** Matters only for storage that is local to a host. Unset: the driver chooses. */
  readonly host?: string;
}

/** `id` is a volume's id or, at import, its name; an ambiguous name is an error that lists the candidates. */
export interface VolumeReference {
  readonly id: string;
  /** The `host` last reported for this volume. */
  readonly host?: string;
}

export interface Volume {
  /** What a VM's `image`, `iso` or `attach` takes. It stays the same for the volume's whole life. */
  readonly id: string;
  readonly name: string;
  readonly storage: string;
  /** Set only where the storage is local to one host of several. */
  readonly host?: string;
  readonly format: string;
  /** The size that a guest sees, where the platform tells; otherwise the file's. */
  readonly size: number;
}

export interface ImageRequest extends Placement {
  readonly source: { readonly url: string } | { readonly file: string };
  /** As the user wrote it. It covers the source's bytes, before any decompression. */
  readonly checksum?: string;
  /** Safe in a file name. The driver adds the extension that the content calls for. */
  readonly name: string;
}

export interface ImageService {
  /** Never overwrites a volume, and leaves none behind when it fails. */
  create(request: ImageRequest, operation: Operation): Promise<Volume>;
  find(reference: VolumeReference, operation: Operation): Promise<Volume | undefined>;
  /** Ejects it from every drive that holds it. Refuses while a disk is, or is backed by, this volume. */
  delete(reference: VolumeReference, operation: Operation): Promise<void>;
}

export interface DiskRequest extends Placement {
  /** Safe in a file name. */
  readonly name: string;
  readonly size: number;
  readonly format?: string;
}

export interface DiskService {
  /** Makes a blank volume that no VM owns. Never overwrites one. The size may be rounded up. */
  create(request: DiskRequest, operation: Operation): Promise<Volume>;
  find(reference: VolumeReference, operation: Operation): Promise<Volume | undefined>;
  /** Works attached or not, and live if its VM runs. Never shrinks. */
  grow(reference: VolumeReference, size: number, operation: Operation): Promise<Volume>;
  /** The names of the VMs that hold it. May be slow: only a delete asks. */
  holders(reference: VolumeReference, operation: Operation): Promise<readonly string[]>;
  /** The caller has just seen that no VM holds it. */
  delete(reference: VolumeReference, operation: Operation): Promise<void>;
}

export interface SnapshotReference {
  readonly vmId: string;
  /** The VM's UUID, so that a stranger on a recycled id is never touched. */
  readonly vmUuid: string;
  readonly name: string;
}

export interface Snapshot extends SnapshotReference {
  readonly description: string;
  /** Whether it holds the running guest's memory. */
  readonly memory: boolean;
}

export interface SnapshotRequest extends SnapshotReference {
  readonly description: string;
  /** Unset: whatever suits the platform. Counts for nothing while the VM is off. */
  readonly memory?: boolean;
}

export interface SnapshotService {
  /** Refuses a name that the VM already has. */
  create(request: SnapshotRequest, operation: Operation): Promise<Snapshot>;
  /** Undefined also when the VM is gone. */
  find(reference: SnapshotReference, operation: Operation): Promise<Snapshot | undefined>;
  describe(reference: SnapshotReference, description: string, operation: Operation): Promise<void>;
  /** Keeps the VM's present state and the snapshot's children. */
  delete(reference: SnapshotReference, operation: Operation): Promise<void>;
}

export interface VmSummary {
  readonly id: string;
  readonly name: string;
  readonly host: string;
  readonly tags: readonly string[];
  readonly template: boolean;
  /** As a VM's `power_state` output. */
  readonly powerState: string;
}

export interface HostSummary {
  readonly name: string;
  /** An offline host has no figures, storages or networks. */
  readonly online: boolean;
  readonly cpus?: number;
  readonly memory?: number;
  readonly storages: readonly {
    readonly name: string;
    readonly type: string;
    readonly shared: boolean;
    readonly capacity: number;
    readonly available: number;
  }[];
  /** Names that a NIC's `network` takes. */
  readonly networks: readonly string[];
}

export interface InventoryService {
  vms(operation: Operation): Promise<readonly VmSummary[]>;
  hosts(operation: Operation): Promise<readonly HostSummary[]>;
}

export interface Subnet {
  /** The host's own address on the network, in CIDR form. */
  readonly address: string;
  readonly dhcp?: { readonly start: string; readonly end: string };
}

export interface NetworkSpec {
  readonly name: string;
  /** `nat`, `isolated`, `bridge`, or another of libvirt's forward modes. */
  readonly mode: string;
  readonly bridge?: string;
  readonly mtu?: number;
  readonly ipv4?: Subnet;
  readonly ipv6?: Subnet;
  /** Fixed IPv4 leases by host name. */
  readonly leases: Readonly<Record<string, { readonly mac: string; readonly address: string }>>;
  readonly dns: {
    readonly enabled: boolean;
    readonly domain?: string;
    readonly forwarders: readonly string[];
    /** Host name to address. */
    readonly hosts: Readonly<Record<string, string>>;
  };
  readonly startOnBoot: boolean;
}

export interface Network extends NetworkSpec {
  readonly id: string;
  readonly active: boolean;
}

export interface NetworkService {
  /** Defines and starts it, or leaves nothing. */
  create(spec: NetworkSpec, operation: Operation): Promise<Network>;
  find(idOrName: string, operation: Operation): Promise<Network | undefined>;
  /** Leases and DNS hosts change live. Anything else restarts the network, which is refused while VMs run on it. */
  update(id: string, spec: NetworkSpec, operation: Operation): Promise<Network>;
  /** Refuses while VMs run on it. */
  delete(id: string, operation: Operation): Promise<void>;
}

export interface StorageSpec {
  readonly name: string;
  readonly path: string;
  readonly startOnBoot: boolean;
}

export interface Storage extends StorageSpec {
  readonly id: string;
  readonly active: boolean;
}

export interface StorageService {
  /** Makes the directory if it is missing, then defines and starts the pool. */
  create(spec: StorageSpec, operation: Operation): Promise<Storage>;
  find(idOrName: string, operation: Operation): Promise<Storage | undefined>;
  /** Starts it if it is stopped. */
  update(id: string, startOnBoot: boolean, operation: Operation): Promise<Storage>;
  /** Forgets the pool. The directory and its contents stay. */
  delete(id: string, operation: Operation): Promise<void>;
}
