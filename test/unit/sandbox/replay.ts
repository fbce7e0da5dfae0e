import { startSandbox } from '../../../src/sandbox/index.ts';
import { MULTIPART, multipart, qcow2, send, sendParams } from './client.ts';
import { ManualClock } from './manual-clock.ts';
import { readReference } from './reference.ts';
import { essence, Ids } from './replay-compare.ts';

const SCENARIOS =
  `auth upload create normalise cloudinit nic disks resize-move import efi-tpm clone errors lock-protection
  permissions encoding snapshots destroy running-default-hotplug running-hotplug-off power running-cpu-memory-hotplug
  running-unresponsive-guest nextid-resources concurrency http`.split(/\s+/);

const TOKENS = {
  token: 'tf@pve!ci',
  'root-token': 'root@pam!ci',
  'vmadmin-token': 'tf@pve!vmadmin',
  'privsep-token': 'tf@pve!noacl',
};

/** The machine that was recorded, in real time on a clock of the test's. */
export const RECORDED_HOST = {
  bare: true,
  nodes: ['pve'],
  storages: [
    {
      id: 'local',
      type: 'dir',
      path: '/var/lib/vz',
      content: ['images', 'iso', 'import', 'snippets', 'vztmpl', 'backup'],
    },
    { id: 'second', type: 'dir', path: '/srv/second', content: ['images'] },
    { id: 'isoonly', type: 'dir', path: '/srv/isoonly', content: ['iso'] },
  ],
  timeScale: 1,
  taskMs: 100,
  bootMs: 12_000,
  hostCpus: 2,
  hostKvm: false,
  hostKeys2023: false,
};

const TINY_QCOW2_BYTES = 17_170_432;

function uploadBody({ params, raw_body: label, note }) {
  const size = Number(/file of (\d+) bytes/.exec(label)[1]);
  const file = [
    'filename',
    size === TINY_QCOW2_BYTES ? qcow2(size, 64 * 2 ** 20) : Buffer.alloc(size),
    params.filename,
  ];
  const sums = note?.startsWith('checksum field before')
    ? ['checksum', 'checksum-algorithm']
    : ['checksum-algorithm', 'checksum'];
  const fields = ['content', ...sums].filter((name) => name in params).map((name) => [name, params[name]]);
  return multipart(label.includes('file part first') ? [file, ...fields] : [...fields, file]);
}

export class Replay {
  clock = new ManualClock();
  ids = new Ids();
  secrets = {};
  session = {};
  arrived = () => {};
  folder = 'transcripts';
  tokens = TOKENS;
  host = RECORDED_HOST;

  async start() {
    this.sandbox = await startSandbox({
      ...this.host,
      clock: this.clock,
      onRequest: (entry) => this.arrived(entry),
    });
    this.sandbox.setGuest(202, { ignoresShutdown: true, refusesUnplug: true, agent: 'silent' });
  }

  headers(auth) {
    if (auth === 'none') return {};
    if (auth === 'bad-token') return { Authorization: 'PVEAPIToken=tf@pve!ci=00000000-0000-0000-0000-000000000000' };
    if (auth in this.tokens)
      return { Authorization: `PVEAPIToken=${this.tokens[auth]}=${this.secrets[this.tokens[auth]]}` };
    const cookie = { Cookie: `PVEAuthCookie=${encodeURIComponent(this.session.ticket)}` };
    return auth === 'root' ? { ...cookie, CSRFPreventionToken: this.session.CSRFPreventionToken } : cookie;
  }

  send(line) {
    const { method, encoding, note = '' } = line;
    const { path, params } = this.ids.translate({ path: line.path, params: line.params ?? {} });
    const headers = this.headers(line.auth);
    if (path === '/access/ticket') {
      params.password = this.passwordFor(note);
    }
    if (encoding === 'json') {
      return send(
        this.sandbox,
        method,
        path,
        { ...headers, 'Content-Type': 'application/json' },
        JSON.stringify(params),
      );
    }
    if (encoding !== 'raw') return sendParams(this.sandbox, method, path, params, headers);
    if (path.endsWith('/upload'))
      return send(this.sandbox, method, path, { ...headers, ...MULTIPART }, this.uploadBody(line));
    const body = line.raw_body.replace(/<(\d+) times x>/, (_, count) => 'x'.repeat(count));
    return send(this.sandbox, method, path, { ...headers, ...line.headers }, body);
  }

  uploadBody(line) {
    return uploadBody(line);
  }

  passwordFor(note) {
    return note.startsWith('renewal') ? this.session.ticket : this.sandbox.root.password + (note && '?');
  }

  /** Sends a request, and lets time pass until it is answered. */
  async ask(line) {
    const arrival = new Promise((resolve) => {
      this.arrived = resolve;
    });
    const answer = this.send(line);
    const entry = await arrival;
    await this.clock.advanceUntil(() => entry.status !== undefined);
    const reply = await answer;
    const data = reply.body.data;
    if (data?.ticket) this.session = data;
    if (data?.['full-tokenid']) this.secrets[data['full-tokenid']] = data.value;
    this.ids.learn(line.body?.data, data);
    return reply;
  }

  async awaitTask(line, reply) {
    const find = () => this.sandbox.tasks().findLast((task) => task.upid === reply.body.data);
    if (!line.task || !find()) return;
    await this.clock.advanceUntil(() => find().exitStatus !== undefined);
    const path = `/nodes/pve/tasks/${reply.body.data}/status`;
    reply.task = (await this.ask({ auth: 'token', method: 'GET', path, body: {} })).body.data;
  }

  /** Recreates the conditions that the recorder set up outside the API. */
  async induce(event) {
    const storage = /lock of storage (\w+) is held/.exec(event)?.[1];
    if (storage) this.clock.after(14_000, await this.sandbox.holdLock({ storage }));
    if (event.includes('node pve2 owns VM 300')) {
      this.sandbox.addNode('pve2');
      await this.sandbox.addVm({ vmid: 300, node: 'pve2' });
      this.sandbox.setNodeOnline('pve2', false);
    }
  }

  /** Keeps the recorder's pauses, and sends together what it sent together. */
  async scenario(name) {
    const lines = readReference(`${this.folder}/${name}.jsonl`).trim().split('\n').map(JSON.parse);
    if (name === 'permissions') this.sandbox.addSnippet('local:snippets/h.sh');
    const results = [];
    let idleSince = 0;
    while (lines.length > 0) {
      const batch = [lines.shift()];
      const [{ t, note, event }] = batch;
      while (note?.includes('concurrent') && lines[0].note === note) batch.push(lines.shift());
      await this.clock.advance(Math.max(10, (t - idleSince) * 1000));
      idleSince = Math.max(...batch.map((line) => line.t + (event ? 0 : line.seconds + (line.task?.seconds ?? 0))));
      if (event) {
        await this.induce(event);
        continue;
      }
      // Which racer won is chance, so the recorded winner goes first.
      const won = (line) => Number(line.task?.exitstatus === 'OK');
      const replies = new Map();
      for (const line of batch.sort((a, b) => won(b) - won(a))) replies.set(line, await this.ask(line));
      for (const [line, reply] of replies) {
        await this.awaitTask(line, reply);
        const expected = essence(this.ids.translate(line), line.path);
        results.push({ id: `${name} ${line.seq}`, expected, actual: essence(reply, line.path) });
      }
    }
    return results;
  }
}

/** Every recorded exchange, as `{ id, expected, actual }`. */
export async function replayAll() {
  const replay = new Replay();
  await replay.start();
  const results = [];
  try {
    for (const name of SCENARIOS) results.push(...(await replay.scenario(name)));
  } finally {
    await replay.sandbox.close();
  }
  return results;
}
