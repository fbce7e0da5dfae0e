// The second set of recordings: containers and the cluster's objects. Each scenario gets a host of its own.

import { retry } from '../../../src/platforms/shared/waiting.ts';
import { ALPINE, archiveOf } from '../../support/templates.ts';
import { multipart } from './client.ts';
import { RECORDED_HOST, Replay } from './replay.ts';

const [local, second, isoonly] = RECORDED_HOST.storages;
const STORAGES = [
  { ...local, content: [...local.content, 'rootdir'] },
  { ...second, content: ['images', 'rootdir'] },
  isoonly,
];
const BTRFS = { id: 'bt', type: 'btrfs', path: '/srv/bt', content: ['images', 'rootdir'] };
const ARCHIVES = {
  'tiny.tar.gz': await archiveOf(ALPINE, 'gzip'),
  'bare.tar.xz': await archiveOf({ './bin/sh': '' }, 'xz'),
};
const PASSWORD = 'recorded-password';

class ObjectReplay extends Replay {
  folder = 'transcripts-objects';
  tokens = { token: 'tf@pve!tok', 'root-token': 'root@pam!tok', 'vmadmin-token': 'ct@pve!ci' };

  async prepare(name) {
    this.host = { ...RECORDED_HOST, storages: name === 'lxc-clone-snapshots' ? [...STORAGES, BTRFS] : STORAGES };
    await this.start();
    const { call, root } = this.sandbox;
    await call('POST', '/access/users', { userid: 'tf@pve' });
    await call('PUT', '/access/acl', { path: '/', roles: 'Administrator', users: 'tf@pve' });
    for (const user of ['tf@pve', 'root@pam'])
      this.secrets[`${user}!tok`] = (await call('POST', `/access/users/${user}/token/tok`, { privsep: 0 })).value;
    this.session = await call('POST', '/access/ticket', root);
    if (!name.startsWith('lxc-') || name === 'lxc-create') return;
    const params = { content: 'vztmpl', filename: 'tiny.tar.gz' };
    const line = {
      auth: 'token',
      method: 'POST',
      path: '/nodes/pve/storage/local/upload',
      encoding: 'raw',
      params,
      task: true,
      raw_body: 'file of 28419 bytes',
    };
    await this.awaitTask(line, await this.ask(line));
  }

  /** Unpacking a template takes time that is not on the test's clock. */
  awaitTask(line, reply) {
    return retry(() => super.awaitTask(line, reply), { when: (_, attempt) => attempt < 10, firstMs: 10 });
  }

  uploadBody({ params: { content, filename }, raw_body: label }) {
    const file = Buffer.concat(
      [ARCHIVES[filename] ?? Buffer.from('junk')],
      Number(/file of (\d+) bytes/.exec(label)[1]),
    );
    return multipart([
      ['content', content],
      ['filename', file, filename],
    ]);
  }

  /** The recordings hide passwords, and the answer tells which was too short. */
  send(line) {
    if (line.params?.password !== '<redacted>') return super.send(line);
    const isShort = /at least/.test(line.body.errors?.password);
    return super.send({ ...line, params: { ...line.params, password: isShort ? 'abc' : PASSWORD } });
  }

  async induce(event) {
    const { sandbox } = this;
    if (event.includes('lock was removed')) sandbox.setConfigLock(420, undefined);
    if (event.includes('hook script')) sandbox.addSnippet('local:snippets/hook.sh');
    if (event.includes('raw lxc keys')) {
      sandbox.addRawLine(450, 'lxc.cgroup2.devices.allow', 'c 10:200 rwm');
      sandbox.addRawLine(450, 'lxc.mount.entry', '/dev/net dev/net none bind,create=dir');
    }
    if (event.includes('counts as running')) {
      const line = { auth: 'token', method: 'POST', path: '/nodes/pve/lxc/460/status/start', task: true };
      await this.awaitTask(line, await this.ask(line));
    }
    if (event.includes('no stop hook ran')) sandbox.crashContainer(460);
  }
}

/** Every exchange of one scenario, as `{ id, expected, actual }`. */
export async function replayObjects(name) {
  const replay = new ObjectReplay();
  await replay.prepare(name);
  try {
    return await replay.scenario(name);
  } finally {
    await replay.sandbox.close();
  }
}
