import { vi } from 'vitest';
import { openHttpsProxy } from '../conformance/faults/https-proxy.ts';
import type { FaultRig } from '../conformance/faults/proxy.ts';
import { sandbox } from './sandbox-server.ts';

const failure = (message: string) => ({ status: 500, body: JSON.stringify({ data: null, message }) });
const LOCKED = failure("can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout\n");
const FULL = failure('unable to create image: No space left on device\n');
const ALLOCATES = /\/(clone|move_disk|resize|upload|migrate)$/;

const ownerOf = (volid: string) => /[:/](?:vm|base)-(\d+)-/.exec(volid)?.[1];
const isBusy = (id: string) => sandbox.tasks().some((task) => task.id === id && task.exitStatus === undefined);
const named = (name: string) => sandbox.vms().find(({ config }) => config.name === name);

export const rig: FaultRig = {
  hosts: ['pve', 'pve2'],
  hostOf: async (name) => named(name).node,
  make: /^POST .NODE.qemu$/,
  start: /status\/start/,

  openProxy: () =>
    openHttpsProxy({
      port: Number(new URL(sandbox.endpoint).port),
      // A password, since a token has no session to expire.
      settings: (address, fingerprint) => ({
        storage: 'local-lvm',
        proxmox: { endpoint: `https://${address}`, fingerprint, ...sandbox.user },
      }),
      describe(method, path, body) {
        const below = decodeURIComponent(path)
          .replace('/api2/json', '')
          .replace(/^\/nodes\/\w+/, '/NODE')
          .replace(/\/qemu\/\d+/, '/VM')
          .replace(/\/storage\/[^/]+/, '/STORAGE')
          .replace(/\/content\/.+/, '/VOLUME');
        const task = /UPID(?::[^:]*){4}:(\w+):/.exec(below)?.[1];
        if (task && method === 'GET') return { label: `poll ${task}`, writes: false, answers: {} };
        const writes = method !== 'GET' && below !== '/access/ticket';
        const allocates = ALLOCATES.test(below) || /scsi\d+=[\w-]+%3A\d/.test(body);
        const answers = { ...(writes && { lock: LOCKED }), ...(allocates && { 'full storage': FULL }) };
        return { label: `${method} ${below}`, writes, answers };
      },
    }),

  async filesOf(name, vms) {
    // Proxmox hands out an id again at once, and what bears it is then the new owner's.
    const isStillOurs = (id: string) => (sandbox.vm(Number(id)) ? String(named(name)?.vmid) === id : !isBusy(id));
    const isOurs = (volid: string) =>
      vms.some(({ id, uuid }) => volid.includes(uuid) || (ownerOf(volid) === id && isStillOurs(id)));
    return sandbox
      .volumes()
      .map(({ volid }) => volid)
      .filter(isOurs);
  },
  async deleteFile(volid) {
    const found = sandbox.volumes().find((volume) => volume.volid === volid);
    const below = `storage/${volid.split(':')[0]}/content/${volid.split(':')[1]}`;
    if (found) await sandbox.call('DELETE', `/nodes/${found.node ?? 'pve'}/${below}`);
  },
  async settle() {
    const isRunning = (task: { exitStatus: string | undefined }) => task.exitStatus === undefined;
    const running = sandbox
      .tasks()
      .filter(isRunning)
      .map(({ upid }) => upid);
    const isOver = () => !sandbox.tasks().some((task) => running.includes(task.upid) && isRunning(task));
    await vi.waitUntil(isOver, { timeout: 120_000 });
  },
};
