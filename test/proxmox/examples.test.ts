// The examples that only Proxmox VE can run, applied as they stand.
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { ROOT } from '../../scripts/lib/paths.ts';
import type { Json } from '../support/cli-output.ts';
import { steady } from '../support/steady.ts';
import { ALPINE, archiveOf } from '../support/templates.ts';
import { publish } from '../support/web-server.ts';
import { providerBlock } from './cluster.ts';
import { KEY, type Lab, lab } from './lab.ts';

async function open(it: Lab, example: string) {
  const { tf } = await it.workspace();
  await cp(join(ROOT, 'examples', example), tf.dir, { recursive: true });
  await tf.write(providerBlock({ ...it.connection, api_token: it.sandbox.apiToken }, 'shared'), 'platform.tf');
  return {
    tf,
    set: (variables: Json) =>
      tf.write(JSON.stringify({ network: 'vmbr0', ssh_keys: [KEY], ...variables }), 'terraform.tfvars.json'),
  };
}

lab('example: a container keeps its data disk when a new image replaces it', async (it) => {
  const { tf, set } = await open(it, 'container');
  const imageWith = async (note: string) =>
    publish(`${note}.tar.gz`, await archiveOf({ ...ALPINE, './note': note }, 'gzip'));
  await set({ image: await imageWith('first') });
  await tf.apply();
  const [before] = it.sandbox.containers();
  const data = it.sandbox.writeData(before.config.mp0.split(',')[0]);
  await set({ image: await imageWith('second') });
  await tf.apply();
  const [after] = it.sandbox.containers();
  expect([after.pid !== before.pid, it.volume(after.config.mp0).dataId]).toEqual([true, data]);

  await tf.write(
    'resource "steady_container" "b" {\n name = "b"\n mounts = { mp0 = { pth = "/a" } }\n firewall = { rules = [{ protocl = "tcp" }] }\n}',
    'typos.tf',
  );
  expect((await steady(['check'], tf.dir)).stdout).toMatch(/pth.*path.*protocl.*protocol/s);
  await tf.write('', 'typos.tf');
  await tf.destroy();
  expect(it.newVolumes()).toEqual([]);
});

lab('example: a Kubernetes cluster with its pool, HA, firewall and CSI token', async (it) => {
  const { tf, set } = await open(it, 'kubernetes');
  const get = (path: string, params?: Json): Promise<Json> => it.sandbox.call('GET', path, params);
  await set({ template: 'debian-template', storage: 'shared', subnet: '10.101.0.0/16', admins: ['192.0.2.0/24'] });
  await tf.apply();
  const control = [0, 1, 2].map((at) => it.vm(`k8s-control-${at}`));
  expect(control.map(({ node }) => node).sort()).toEqual(['pve', 'pve2', 'pve3']);
  expect(await get('/cluster/ha/rules')).toMatchObject([
    {
      affinity: 'negative',
      resources: control
        .map(({ vmid }) => `vm:${vmid}`)
        .sort()
        .join(),
    },
  ]);
  expect((await get('/pools', { poolid: 'k8s' }))[0].members).toHaveLength(5);
  expect(await it.call('GET', '/firewall/rules', {}, 'k8s-control-0')).toMatchObject([
    { action: 'k8s-node', enable: 1 },
    { dport: '6443', source: '+k8s-admins' },
  ]);
  const [id] = (await tf.output('csi_token')).split('=');
  const rights = await get('/access/permissions', { userid: id });
  expect([rights[`/vms/${control[0].vmid}`], rights['/vms']]).toEqual([
    expect.objectContaining({ 'VM.Config.Disk': 0 }),
    undefined,
  ]);

  await tf.destroy();
  for (const path of [
    '/pools',
    '/cluster/ha/rules',
    '/cluster/firewall/groups',
    '/cluster/firewall/ipset',
    '/access/users',
    '/access/roles',
  ])
    expect(JSON.stringify(await get(path)), path).not.toContain('k8s');
});
