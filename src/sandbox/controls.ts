import { randomUUID } from 'node:crypto';
import { dispatch } from './api/dispatch.ts';
import { Annotated, Params } from './api/route.ts';
import { CREATE_PARAMS } from './api/vms.ts';
import type { Cluster } from './cluster.ts';
import { relocateContainer } from './container/migrate.ts';
import { haltContainer } from './container/power.ts';
import { describe, fail } from './errors.ts';
import { directJob } from './job.ts';
import { verify } from './schema/spec.ts';
import { VM_OPTIONS } from './schema/vm-options.ts';
import { keepFile } from './storage/files.ts';
import { Receiver } from './storage/receive.ts';
import { MIB } from './storage/sizes.ts';
import { existing } from './storage/storages.ts';
import { locate, storageLock } from './storage/volumes.ts';
import { succeeded } from './task-history.ts';
import type { Controls, NewVm, VmView, VolumeView } from './types.ts';
import { reserveVm } from './vm/create.ts';
import { bootDisks } from './vm/drives.ts';
import { bootGuest } from './vm/guest.ts';
import { requestHa } from './vm/ha.ts';
import { relocate } from './vm/migrate.ts';
import { halt, startVm } from './vm/power.ts';
import type { Vm } from './vm/state.ts';
import { save, unregisterVm, vmLock } from './vm/vm.ts';

export const SANDBOX_USER = 'steady@pve';

function viewOf({ id, node, config, pending, deletes, snapshots, process }: Vm): VmView {
  return {
    vmid: id,
    node,
    config: { ...config },
    pending: { ...pending },
    pendingDeletes: [...deletes.keys()],
    snapshots: [...snapshots.keys()],
    running: process !== undefined,
    pid: process?.pid,
    bootId: process?.guest?.bootId,
  };
}

function listVolumes(cluster: Cluster): VolumeView[] {
  return cluster.storages.stores().flatMap((store) =>
    store.all().map((volume) => {
      const { format, size, data } = volume;
      const contents = { dataId: data.id, sha256: data.checksums?.sha256, seed: data.seed, login: data.system?.login };
      return { volid: store.volid(volume), node: store.node, format, size, ...contents };
    }),
  );
}

async function call(cluster: Cluster, method: string, path: string, params: Record<string, unknown>): Promise<unknown> {
  const answer = await dispatch(cluster, cluster.access.root, { method, path, params }).catch((error) => {
    throw new Error(`${method} ${path}: ${describe(error)}`, { cause: error });
  });
  const task = typeof answer === 'string' ? cluster.tasks.get(answer) : undefined;
  await task?.finished;
  if (task && !succeeded(task)) throw new Error(`${method} ${path}: ${task.exitStatus}`, { cause: task.log });
  return JSON.parse(JSON.stringify(answer instanceof Annotated ? answer.data : answer));
}

async function addVm(
  cluster: Cluster,
  { vmid, node = cluster.entryNode, config, bootable, running }: NewVm,
): Promise<void> {
  const job = directJob(cluster, cluster.node(node).name);
  const values = { ...config, vmid };
  verify(CREATE_PARAMS, values);
  const params = new Params(values, undefined);
  const vm = await reserveVm(job, { vmid, pool: params.optional('pool') }, params.among(VM_OPTIONS))(job);
  if (bootable) {
    const [, { file }] = bootDisks(vm.config)[0] ?? fail(`VM ${vmid} has no disk to boot from.`);
    const location = locate(job, file);
    const volume = existing(location);
    location.store.write(volume, { ...volume.data, bootable, used: Math.min(volume.size, 800 * MIB) });
  }
  if (running) await startVm(job, vmid);
  if (vm.process?.guest) vm.process.guest.readyAt = cluster.time.now();
  cluster.figures.refresh([vmid]);
}

function createToken({ access }: Cluster, grants: Record<string, string[]>, without: string[]): string {
  const holder = `${SANDBOX_USER}!limited${access.tokens.size}`;
  const roles = access.roles();
  for (const [path, names] of Object.entries(grants)) {
    const privileges = names.flatMap((name) => roles.get(name) ?? name);
    const unknown = [...privileges, ...without].find((name) => !roles.get('Administrator')?.includes(name));
    if (unknown) throw new Error(`Proxmox has no role or privilege "${unknown}".`);
    const role = `Limited${access.customRoles.size}`;
    access.customRoles.set(
      role,
      privileges.filter((name) => !without.includes(name)),
    );
    access.grant({ path, holder, role, propagate: true });
  }
  return access.addToken(holder, true);
}

export function controlsOf(cluster: Cluster): Controls {
  const vmOf = (vmid: number): Vm => cluster.vms.get(vmid) ?? fail(`The sandbox has no VM ${vmid}.`);
  return {
    configure: (tuning) => cluster.configure(tuning),
    call: (method, path, params = {}) => call(cluster, method, path, params),
    addVm: (vm) => addVm(cluster, vm),
    vm: (vmid) => (cluster.vms.has(vmid) ? viewOf(vmOf(vmid)) : undefined),
    vms: () => [...cluster.vms.values()].filter((vm) => !vm.container).map(viewOf),
    containers: () => [...cluster.vms.values()].filter((vm) => vm.container).map(viewOf),
    addRawLine: (vmid, key, value) => void vmOf(vmid).container?.rawLines.push([key, value]),
    crashContainer(vmid) {
      vmOf(vmid).process = undefined;
      cluster.figures.touch(vmid);
    },
    volumes: () => listVolumes(cluster),
    tasks: () =>
      cluster.tasks
        .all()
        .map(({ upid, node, type, id, exitStatus, log }) => ({ upid, node, type, id, exitStatus, log: [...log] })),
    addSnippet(volid, node = cluster.entryNode) {
      const job = directJob(cluster, node);
      keepFile(job, locate(job, volid), new Receiver().finish(), volid);
    },
    writeData(volid, node = cluster.entryNode) {
      const { store, volume = fail(`The sandbox has no volume ${volid}.`) } = cluster.storages.locate(volid, node);
      store.write(volume, { ...volume.data, id: randomUUID() });
      store.touch(volume, cluster.time.epoch());
      return volume.data.id;
    },
    setTime(target, time) {
      if ('volid' in target) {
        existing(cluster.storages.locate(target.volid, target.node ?? cluster.entryNode)).ctime = time;
      } else {
        const snapshot = vmOf(target.vmid).snapshots.get(target.snapshot);
        (snapshot ?? fail(`VM ${target.vmid} has no snapshot ${target.snapshot}.`)).snaptime = String(time);
      }
    },
    setStorageOnline(id, online) {
      cluster.storages.definition(id).away = !online;
    },
    unregisterVm(vmid) {
      const vm = vmOf(vmid);
      unregisterVm(cluster, vmid);
      return () => {
        cluster.vms.set(vmid, vm);
        save(cluster, vm);
      };
    },
    setBridge: (name, settings) =>
      void Object.assign(cluster.bridges.get(name) ?? fail(`The sandbox has no ${name}.`), settings),
    addReplication: (vmid) => void cluster.replicated.add(vmid),
    addNode: (node) => cluster.addNode(node),
    stageHostNetwork(node, isStaged = true) {
      cluster.node(node).hasStagedNetwork = isStaged;
    },
    setNodeOnline(node, online) {
      cluster.node(node).online = online;
      for (const vm of cluster.vms.values()) if (vm.node === node) cluster.figures.touch(vm.id);
    },
    moveVm(vmid, node, { restart } = {}) {
      const vm = vmOf(vmid);
      if (vm.container) return relocateContainer(directJob(cluster, vm.node), vm, { target: cluster.node(node).name });
      if (node !== vm.node) relocate(directJob(cluster, vm.node), vm, { target: cluster.node(node).name });
      if (restart && vm.process) vm.process.guest = bootGuest(directJob(cluster, node), vm);
    },
    setGuest: (vmid, behaviour) => void cluster.guests.set(vmid, behaviour),
    async powerOffGuest(vmid) {
      await (vmOf(vmid).container ? haltContainer : halt)(directJob(cluster, vmOf(vmid).node), vmOf(vmid));
      requestHa(cluster, vmid);
    },
    setConfigLock(vmid, lock) {
      const vm = vmOf(vmid);
      if (lock) vm.config.lock = lock;
      else delete vm.config.lock;
      save(cluster, vm);
    },
    holdLock(target) {
      const lock =
        'vmid' in target
          ? vmLock(cluster.vms.get(target.vmid)?.node ?? cluster.entryNode, target.vmid)
          : storageLock(cluster.storages.store(target.storage, target.node ?? cluster.entryNode));
      return cluster.locks.acquire(lock, directJob(cluster, cluster.entryNode));
    },
    inject: (fault) => cluster.faults.add(fault),
    failTask: (fault) => cluster.tasks.faults.add(fault),
    expireTickets: () => cluster.access.expireTickets(),
    refreshIndex: () => cluster.figures.refresh(cluster.vms.keys()),
    createToken: (grants, { without = [] } = {}) => createToken(cluster, grants, without),
  };
}
