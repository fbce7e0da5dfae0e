// Containers and the cluster's objects, as each release left them. The platform's side is that release's own writes.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { CLUSTER_CONFIGURATION } from '../compatibility/cluster-configuration.ts';
import { isRecording, RELEASES, readFixture, recordFixture } from '../compatibility/releases.ts';
import type { Json } from '../support/cli-output.ts';
import { ALPINE, archiveOf } from '../support/templates.ts';
import { publish } from '../support/web-server.ts';
import { type Lab, lab } from './lab.ts';

const STATE = 'terraform.tfstate';
const BEFORE_CONTAINERS = ['0.1.0', '0.2.0', '0.3.0'];

async function open(it: Lab, configuration: string) {
  const { url } = await publish('system.tar.gz', await archiveOf(ALPINE, 'gzip'));
  await it.sandbox.call('POST', '/nodes/pve/storage/shared/download-url', {
    url,
    content: 'vztmpl',
    filename: 'system.tar.gz',
  });
  const { tf, write } = await it.workspace();
  await write(configuration, { api_token: it.sandbox.apiToken });
  return tf;
}

if (isRecording) {
  lab('records the fixtures of this release', async (it) => {
    const tf = await open(it, CLUSTER_CONFIGURATION);
    const writes = (await it.writesDuring(() => tf.apply('-parallelism=1'))).filter(({ status }) => status === 200);
    const listed: Json = await it.sandbox.call('GET', '/nodes/pve/storage/local-lvm/content');
    const platform = {
      writes: writes.map(({ method, path, params: { digest: _, ...params } }) => ({ method, path, params })),
      volumes: listed.map(({ volid, ctime }) => ({ volid, ctime })),
    };
    recordFixture('proxmox-cluster.tf', CLUSTER_CONFIGURATION);
    recordFixture(
      'proxmox-cluster.state.json',
      `${JSON.stringify(JSON.parse(await readFile(join(tf.dir, STATE), 'utf8')), null, 1)}\n`,
    );
    recordFixture('proxmox-cluster.platform.json', `${JSON.stringify(platform, null, 1)}\n`);
  });
}

for (const release of Object.keys(RELEASES).filter((each) => !BEFORE_CONTAINERS.includes(each))) {
  lab(`what release ${release} made gives an empty plan, and can be destroyed`, async (it) => {
    const tf = await open(it, readFixture(release, 'proxmox-cluster.tf'));
    const { writes, volumes } = JSON.parse(readFixture(release, 'proxmox-cluster.platform.json'));
    // The recording lacks what was uploaded, which is the template that formats a disk. Any other does that too.
    const { url } = await publish('formatting.tar', await archiveOf(ALPINE));
    for (const { method, path, params } of writes) {
      const isUpload = path.endsWith('/upload');
      await it.sandbox.call(method, path.replace(/upload$/, 'download-url'), isUpload ? { ...params, url } : params);
    }
    for (const { volid, ctime } of volumes) it.sandbox.setTime({ volid }, Number(ctime));
    await tf.write(readFixture(release, 'proxmox-cluster.state.json'), STATE);
    const { changes, warnings } = await tf.plan();
    expect([Object.keys(changes), warnings]).toEqual([[], []]);
    await tf.destroy();
    expect([it.sandbox.containers(), it.newVolumes()]).toEqual([[], ['shared:vztmpl/system.tar.gz']]);
  });
}
