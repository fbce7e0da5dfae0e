// A real node. This borrows the driver's transport, but none of its reading of a VM.
import { randomBytes } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { afterAll } from 'vitest';
import { Api, type Request } from '../../src/platforms/proxmox/wire/client.ts';
import { perform } from '../../src/platforms/proxmox/wire/perform.ts';
import { resolveConnection } from '../../src/platforms/proxmox/wire/settings.ts';
import type { Json } from '../support/cli-output.ts';
import { roleFor } from './cluster.ts';
import { realEndpoint as endpoint, type Server } from './server.ts';

const MISCHIEF = {
  'silent agent': 'sleep 0.2; kill -STOP $PPID',
  'no shutdown': 'echo "#!/bin/sh" >/bin/shutdown',
};

function setting(name: string) {
  const value = process.env[`STEADY_PROXMOX_${name}`];
  if (!value) throw new Error(`Set STEADY_PROXMOX_${name}. See docs/testing-proxmox.md.`);
  return value;
}

export async function openRealServer(): Promise<Server> {
  const [fingerprint, node] = [setting('FINGERPRINT'), setting('NODE')];
  const [networks, storages] = ['NETWORKS', 'STORAGES'].map((name) => setting(name).split(',') as [string, string]);
  const api = new Api(
    resolveConnection({ endpoint, fingerprint, username: 'root@pam', password: setting('PASSWORD') }, {}),
    () => {},
  );
  const call = (method: Request['method'], path: string, params?: Json): Promise<Json> => {
    const signal = AbortSignal.timeout(300_000);
    return method === 'GET'
      ? api.get(path, params, signal)
      : perform(api, { method, path, params }, { signal, warn() {} });
  };

  const name = `steady-tests-${randomBytes(3).toString('hex')}`;
  const userid = `${name}@pve`;
  await call('POST', '/access/roles', { roleid: name, privs: roleFor((await call('GET', '/version')).version).join() });
  await call('POST', '/access/users', { userid });
  afterAll(async () => {
    await call('DELETE', `/access/users/${userid}`);
    await call('DELETE', `/access/roles/${name}`);
    api.close();
  });
  await call('PUT', '/access/acl', { path: '/', users: userid, roles: name });
  const token = await call('POST', `/access/users/${userid}/token/tests`, { privsep: 0 });

  return {
    connection: { endpoint, fingerprint, api_token: `${token['full-tokenid']}=${token.value}` },
    rootConnection: { endpoint, fingerprint, username: 'root@pam', password: setting('PASSWORD') },
    networks,
    storages,
    node,
    lacks: { marks: "The API cannot write to a real node's disks." },
    call,
    vms: async () =>
      (await call('GET', `/nodes/${node}/qemu`)).map((vm: Json) => ({ ...vm, node, running: vm.status === 'running' })),
    async tasksOf({ vmid }) {
      const tasks: Json[] = await call('GET', `/nodes/${node}/tasks`, { vmid, source: 'all', limit: 1000 });
      return tasks
        .filter(({ status }) => /^(OK|WARN)/.test(status ?? ''))
        .map(({ type, pstart }) => ({ type, at: Number(pstart) }))
        .sort((a, b) => a.at - b.at);
    },
    async hasVolume(volid) {
      const volumes: Json[] = await call('GET', `/nodes/${node}/storage/${volid.split(':')[0]}/content`);
      return volumes.some((each) => each.volid === volid);
    },
    async addVm(vmid, config, bootable) {
      const disks = Object.keys(config)
        .filter((key) => /^scsi\d+$/.test(key))
        .map((key) => [
          key,
          bootable && key === 'scsi0' ? `${storages[0]}:0,import-from=${setting('GUEST')}` : config[key],
        ]);
      const { type } = await call('GET', `/storage/${storages[0]}`);
      const format = ['dir', 'nfs', 'cifs'].includes(type) ? ',format=qcow2' : '';
      await call('POST', `/nodes/${node}/qemu`, {
        ...config,
        ...Object.fromEntries(disks.map(([key, disk]) => [key, disk + format])),
        vmid,
      });
      if (bootable) await call('PUT', `/nodes/${node}/qemu/${vmid}/resize`, { disk: 'scsi0', size: '1G' });
    },
    async misbehave({ vmid }, how) {
      if (!how) return;
      const params = { command: '/bin/sh', 'input-data': MISCHIEF[how] };
      // A VM without a system has no agent to ask, and heeds no shutdown anyway.
      await call('POST', `/nodes/${node}/qemu/${vmid}/agent/exec`, params).catch((error) => {
        if (how === 'silent agent') throw error;
      });
      await setTimeout(1000);
    },
  };
}
