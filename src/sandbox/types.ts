/** The sandbox's source of time. Tests may supply one that they advance themselves. */
export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Calls back once after `ms`, and returns a function that cancels the call. */
  after(ms: number, callback: () => void): () => void;
}

export interface StorageOptions {
  id: string;
  type: 'dir' | 'nfs' | 'lvmthin' | 'lvm' | 'zfspool' | 'btrfs' | 'cifs' | 'rbd' | 'iscsi' | 'pbs';
  /** As Proxmox names them: `images`, `iso`, `import`, `snippets`, `vztmpl`, `backup`, `rootdir`. */
  content: string[];
  shared?: boolean;
  path?: string;
  /** Unset: every node. */
  nodes?: string[];
}

/** Settings that `configure` can change while the sandbox runs. */
export interface Tuning {
  /** Added to every request. Default 0. */
  latencyMs: number;
  /** How long a task works, holding its locks. Default 5. */
  taskMs: number;
  /** From a start until the guest and its agent answer. Default 20. */
  bootMs: number;
  /**
   * Multiplies Proxmox's fixed waits: lock and shutdown time-outs, the 3 s of a 401 or a silent agent, the
   * 10 s of the cluster index and of an HA round. Default 0.05; 1 is real time.
   */
  timeScale: number;
  /** Default two hours. Not scaled. */
  ticketLifetimeMs: number;
  /** The reported release. Default `9.2.11`; `8.4.1` and `8.2.4` give the PVE 8 profiles. */
  version: string;
  /** Of every node. Defaults 64 and true. */
  hostCpus: number;
  hostKvm: boolean;
  /** In bytes, by node. Default 512 GiB each. */
  hostMemory: Record<string, number>;
  /** Of the tasks that start while another runs on their node, every so many lose their worker. Default 20; 0 is none. */
  workerRace: number;
  /** Whether the firmware has Microsoft's 2023 keys, which adds `ms-cert` to pre-enrolled EFI disks. Default true. */
  hostKeys2023: boolean;
}

export interface SandboxOptions extends Partial<Tuning> {
  /** Default: any free port. */
  port?: number;
  /** Default `pve`, `pve2`, `pve3`. The endpoint belongs to the first. */
  nodes?: string[];
  /** Default `local` (directory), `local-lvm` (LVM-thin) and `shared` (NFS). */
  storages?: StorageOptions[];
  /** Leaves out the template, the device mappings, the bridges' ports, and every user but `root@pam`. */
  bare?: boolean;
  clock?: Clock;
  /** Called for each request, once its parameters are read. */
  onRequest?: (request: LoggedRequest) => void;
  /** Whether `requests` is filled. Default true. */
  keepRequests?: boolean;
}

export interface Bridge {
  mtu: number;
  /** Without one, only a VLAN-aware bridge can tag. */
  port: string | undefined;
  vlanAware: boolean;
}

export interface LoggedRequest {
  method: string;
  /** Below `/api2/json`, percent-decoded, without the query. */
  path: string;
  /** Query and body as sent: strings from a form, any type from JSON. Secrets are included. */
  params: Record<string, unknown>;
  /** Set once the request is answered. */
  status?: number;
}

export interface GuestBehaviour {
  ignoresShutdown?: boolean;
  refusesUnplug?: boolean;
  /** `silent` misses Proxmox's 3 s ping. `hanging` holds the request until the behaviour changes, for up to 60 s. */
  agent?: 'answers' | 'silent' | 'hanging';
  /** Whether DHCP answers. Default true. */
  dhcp?: boolean;
  /** What `cloud-init status` finds. Default: `done` with a seed, `disabled` without. */
  cloudInit?: 'done' | 'running' | 'error' | 'degraded' | 'not-installed';
}

export interface Fault {
  /** Unset: any. */
  method?: string;
  /** Matched against `LoggedRequest.path`; a string must equal it. */
  path: string | RegExp;
  /** An HTTP status such as 595 or 596, or `reset` to drop the connection. */
  status: number | 'reset';
  message?: string;
  /** `after`: the request takes effect and only its answer is lost. Default `before`. */
  when?: 'before' | 'after';
  /** How many matching requests pass first. Default 0. */
  skip?: number;
  /** Default 1. */
  times?: number;
}

export interface TaskFault {
  /** Such as `qmclone` or `qmstart`. The task fails where it would have begun its work, and cleans up. */
  type: string;
  message: string;
  times?: number;
}

export interface Credentials {
  username: string;
  password: string;
}

export interface VmView {
  vmid: number;
  node: string;
  /** The stored configuration, without pending changes. */
  config: Record<string, string>;
  pending: Record<string, string>;
  pendingDeletes: string[];
  snapshots: string[];
  running: boolean;
  /** New at every start and migration. */
  pid: number | undefined;
  /** New whenever the guest boots; a live migration keeps it. */
  bootId: string | undefined;
}

export interface VolumeView {
  volid: string;
  /** Unset on shared storage. */
  node: string | undefined;
  format: string;
  size: number;
  /** Names the data: a copy, clone, move or rename keeps it, and a blank disk gets a new one. */
  dataId: string;
  /** Of an uploaded or downloaded file. */
  sha256: string | undefined;
  /** What a container's root file system was set up with. */
  login: { password?: string | undefined; keys?: string | undefined } | undefined;
  /** The files of a NoCloud seed ISO, by name. */
  seed: Record<string, string> | undefined;
}

export interface TaskView {
  upid: string;
  node: string;
  type: string;
  id: string;
  /** Unset while it runs. */
  exitStatus: string | undefined;
  log: string[];
}

export interface NewVm {
  vmid: number;
  node?: string;
  /** Parameters of Proxmox's create call. */
  config?: Record<string, string | number>;
  /** Puts an operating system on the first disk. */
  bootable?: boolean;
  running?: boolean;
}

/** Conditions that arise outside the API, and a view of the cluster that does not go through it. */
export interface Controls {
  configure(tuning: Partial<Tuning>): void;
  /** Calls the API as `root@pam`, unlogged, and waits for the task if one starts. Rejects on any failure. */
  call(method: string, path: string, params?: Record<string, unknown>): Promise<unknown>;
  /** Creates a VM at once, without a task, and shows it in the cluster index. */
  addVm(vm: NewVm): Promise<void>;
  /** A VM or a container. */
  vm(vmid: number): VmView | undefined;
  vms(): VmView[];
  containers(): VmView[];
  /** Appends an `lxc.*` line to a container's configuration, which the API cannot. */
  addRawLine(vmid: number, key: string, value: string): void;
  /** Ends a container as a failing node would: no hook runs, so its pending changes wait for the next start. */
  crashContainer(vmid: number): void;
  volumes(): VolumeView[];
  tasks(): TaskView[];
  /** Puts an empty file among a storage's snippets, which the API cannot. */
  addSnippet(volid: string, node?: string): void;
  /** Changes what is on a volume, as a guest does. Returns its new `dataId`. */
  writeData(volid: string, node?: string): string;
  /** Dates a volume or a snapshot, in seconds since 1970, which the API cannot. */
  setTime(target: { volid: string; node?: string } | { vmid: number; snapshot: string }, time: number): void;
  /** A storage whose server is away is listed as inactive, and refuses all access. Its volumes are kept. */
  setStorageOnline(id: string, online: boolean): void;
  /** Takes a stopped VM's configuration file away, and leaves its volumes. Returns a function that puts it back. */
  unregisterVm(vmid: number): () => void;
  /** On every node. */
  setBridge(name: string, settings: Partial<Bridge>): void;
  /** Lists a job for the VM. Nothing is replicated. */
  addReplication(vmid: number): void;
  addNode(node: string): void;
  /** Stages an edit of a node's own interfaces, or with `false` reverts it. */
  stageHostNetwork(node: string, isStaged?: boolean): void;
  /** A node that is down answers 595. Its guests are as they were when it returns. */
  setNodeOnline(node: string, online: boolean): void;
  /** Moves a VM with its disks, as HA would: live, or with `restart` as after a node's failure. */
  moveVm(vmid: number, node: string, options?: { restart?: boolean }): void;
  /** Replaces the behaviour of the guest with this id, which need not exist yet, or of all others. */
  setGuest(vmid: number | 'all', behaviour: GuestBehaviour): void;
  /** The guest powers itself off. */
  powerOffGuest(vmid: number): Promise<void>;
  /** Sets or clears the `lock` key, as a backup does. */
  setConfigLock(vmid: number, lock: string | undefined): void;
  /** Takes a VM's file lock, or a storage's allocation lock. Resolves to the function that releases it. */
  holdLock(target: { vmid: number } | { storage: string; node?: string }): Promise<() => void>;
  /** Returns a function that withdraws the fault. */
  inject(fault: Fault): () => void;
  failTask(fault: TaskFault): () => void;
  /** Invalidates every ticket issued so far. */
  expireTickets(): void;
  /** Brings the cluster index up to date now. */
  refreshIndex(): void;
  /**
   * Returns a new API token. `grants` maps ACL paths to role or privilege names, such as
   * `{ '/': ['PVEVMAdmin', 'SDN.Use'] }`; `without` takes privileges away again.
   */
  createToken(grants: Record<string, string[]>, options?: { without?: string[] }): string;
}

export interface Sandbox extends Controls {
  /** `https://127.0.0.1:PORT` */
  endpoint: string;
  /** An administrator's token, `user@realm!name=secret`. It is not root. */
  apiToken: string;
  /** A token of `root@pam`, which is not root either. */
  rootToken: string;
  /** The user behind `apiToken`. */
  user: Credentials;
  root: Credentials;
  /** SHA-256, in upper case with colons. */
  fingerprint: string;
  /** Self-signed PEM for `localhost` and `127.0.0.1`; it serves as its own CA. */
  certificate: string;
  /** Every request so far. Tests may empty it. */
  requests: LoggedRequest[];
  close(): Promise<void>;
}
