// The second set of recordings: containers and the cluster's objects. Each scenario gets a host of its own.

import { retry } from '../../../src/platforms/shared/waiting.ts';
import { mapValues } from '../../../src/schema/tree.ts';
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
const STEADY_ROLE = `Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit Mapping.Use
  Pool.Allocate Pool.Audit SDN.Use Sys.AccessNetwork Sys.Audit Sys.Modify VM.Allocate VM.Audit VM.Clone VM.Config.CDROM
  VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network
  VM.Config.Options VM.GuestAgent.Audit VM.GuestAgent.FileRead VM.Migrate VM.PowerMgmt VM.Snapshot`;
const PASSWORD = 'recorded-password';

class ObjectReplay extends Replay {
  folder = 'transcripts-objects';
  tokens = { token: 'tf@pve!tok', 'root-token': 'root@pam!ci', 'vmadmin-token': 'ct@pve!ci', 'new-token': 'u@pve!one' };

  async prepare(name) {
    this.host = { ...RECORDED_HOST, storages: name === 'lxc-clone-snapshots' ? [...STORAGES, BTRFS] : STORAGES };
    await this.start();
    const { call, root } = this.sandbox;
    await call('POST', '/access/users', { userid: 'tf@pve' });
    await call('PUT', '/access/acl', { path: '/', roles: 'Administrator', users: 'tf@pve' });
    await call('POST', '/access/roles', { roleid: 'Steady', privs: STEADY_ROLE });
    await call('POST', '/access/users', { userid: 'steady@pve' });
    await call('PUT', '/access/acl', { path: '/', roles: 'Steady', users: 'steady@pve' });
    for (const id of ['tf@pve!tok', 'root@pam!ci', 'steady@pve!tofu'])
      this.secrets[id] = (await call('POST', `/access/users/${id.replace('!', '/token/')}`, { privsep: 0 })).value;
    this.sessions = { root: await call('POST', '/access/ticket', root) };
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
  async send(line) {
    const secret = (name) =>
      name === 'lock-token' ? this.lockToken : /at least/.test(line.body.errors?.password) ? 'abc' : PASSWORD;
    const params = mapValues(line.params ?? {}, (value, name) => (value === '<redacted>' ? secret(name) : value));
    const reply = await super.send({ ...line, params });
    if (line.body?.data === '<redacted>') [this.lockToken, reply.body.data] = [reply.body.data, '<redacted>'];
    if (line.body?.errors?.['confirmation-password'] && reply.body.errors?.['confirmation-password'])
      reply.body.errors['confirmation-password'] = '<redacted>';
    return reply;
  }

  passwordFor() {
    return PASSWORD;
  }

  headers(auth) {
    const { ticket, CSRFPreventionToken } = this.sessions[auth] ?? {};
    return ticket
      ? { Cookie: `PVEAuthCookie=${encodeURIComponent(ticket)}`, CSRFPreventionToken }
      : super.headers(auth);
  }

  /** The recordings leave out logins, and the deletion of a job that was only made to be looked at. */
  async ask(line) {
    const { call } = this.sandbox;
    if (line.auth === 'admin')
      this.sessions.admin = await call('POST', '/access/ticket', { username: 'adm@pve', password: PASSWORD });
    const { secrets } = this;
    const before = { ...secrets };
    const reply = await super.ask(line);
    // The recorder went on with the former secret.
    if (line.params?.regenerate) Object.assign(secrets, before);
    if (line.path === '/cluster/backup/j2' && line.seq < 33 && reply.status === 200) await call('DELETE', line.path);

    return reply;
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
    const emptied = { 'all rules were deleted': 'rules', "the group's rules were deleted": 'groups/web2' }[event];
    for (const _ of emptied ? await sandbox.call('GET', `/cluster/firewall/${emptied}`) : [])
      await sandbox.call('DELETE', `/cluster/firewall/${emptied}/0`);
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
