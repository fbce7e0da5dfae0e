// The sandbox of a conformance test file.
import { afterAll } from 'vitest';
import { openCluster } from './cluster.ts';
import { outsideData } from './outside-data.ts';
import type { Server } from './server.ts';

const BEHAVIOURS = { 'silent agent': { agent: 'hanging' }, 'no shutdown': { ignoresShutdown: true } } as const;

const cluster = await openCluster({ keepRequests: false });
afterAll(cluster.close);
export const { sandbox, violations } = cluster;

export const sandboxServer: Server = {
  connection: cluster.connection,
  rootConnection: { ...cluster.connection, api_token: undefined, ...sandbox.root },
  networks: ['vmbr0', 'vmbr1'],
  storages: ['local-lvm', 'shared'],
  node: 'pve',
  lacks: {},
  call: sandbox.call,
  vms: async () => sandbox.vms().map((vm) => ({ ...vm, name: vm.config.name })),
  tasksOf: async ({ vmid }) =>
    sandbox
      .tasks()
      .map((task, at) => ({ ...task, at }))
      .filter((task) => task.id === String(vmid) && /^(OK|WARN)/.test(task.exitStatus ?? '')),
  hasVolume: async (volume) => sandbox.volumes().some(({ volid }) => volid === volume),
  addVm: (vmid, config, bootable) => sandbox.addVm({ vmid, config, bootable }),
  misbehave: async ({ vmid }, how) => sandbox.setGuest(vmid, BEHAVIOURS[how] ?? {}),
  data: (call, freeId) => outsideData(sandbox, call, freeId),
};
