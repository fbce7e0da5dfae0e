// What the tests of containers share. They run on the sandbox or on a real node, and judge by the API as root.
import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { afterAll, expect, test } from 'vitest';
import { Resource } from '../../support/direct.ts';
import { ALPINE, archiveOf } from '../../support/templates.ts';
import { publish } from '../../support/web-server.ts';
import { clis, type Json, Workspace } from '../../support/workspace.ts';
import { providerBlock } from '../cluster.ts';
import { openServer, realEndpoint } from '../server.ts';

export const server = await openServer();
export const [STORAGE, OTHER_STORAGE] = server.storages;
export const [NETWORK, OTHER_NETWORK] = server.networks;
/** The one of the two that has snapshots and linked clones. */
export const THIN_STORAGE = process.env.STEADY_PROXMOX_THIN_STORAGE ?? STORAGE;

export function resource(type = 'steady_container', connection = server.connection) {
  return new Resource({ storage: STORAGE, proxmox: connection }, type);
}

const archive = realEndpoint ? await readFile(process.env.STEADY_PROXMOX_TEMPLATE) : await archiveOf(ALPINE, 'gzip');
export const { url: TEMPLATE_URL } = await publish('system.tar.gz', archive);
const template = resource('steady_image');
await template.settle({ url: TEMPLATE_URL, storage: realEndpoint ? 'local' : 'shared' });
afterAll(() => template.destroy());
export const IMAGE: string = template.state.id;

async function listed(name: string) {
  const all: Json[] = await server.call('GET', '/cluster/resources', { type: 'vm' });
  const nodes = [...new Set(all.map(({ node }) => node))];
  const lists = await Promise.all(
    nodes.map(async (node) => (await server.call('GET', `/nodes/${node}/lxc`)).map((each) => ({ ...each, node }))),
  );
  return lists.flat().find((each) => each.name === name);
}

export class Site {
  readonly #suffix = randomBytes(3).toString('hex');
  readonly #names = new Set<string>();

  name(label = 'ct') {
    const name = `${label}-${this.#suffix}`;
    this.#names.add(name);
    return name;
  }

  /** A small container that runs. */
  inputs(more: Json = {}, label = 'ct') {
    return { name: this.name(label), image: IMAGE, ...more, mounts: { rootfs: { size: '32MiB' }, ...more.mounts } };
  }

  async call(method: string, below: string, params?: Json, label = 'ct'): Promise<Json> {
    const { node, vmid } = await listed(this.name(label));
    return server.call(method, `/nodes/${node}/lxc/${vmid}${below}`, params);
  }

  config(label = 'ct') {
    return this.call('GET', '/config', {}, label);
  }

  /** Differs after every start. Undefined while it is off. */
  async pid(label = 'ct') {
    return (await this.call('GET', '/status/current', {}, label)).pid;
  }

  async pending(label = 'ct') {
    const rows = await this.call('GET', '/pending', {}, label);
    return rows.flatMap((row) => (row.pending !== undefined || row.delete ? row.key : [])).sort();
  }

  async volume(slot: string, label = 'ct'): Promise<string> {
    return (await this.config(label))[slot].split(',')[0];
  }

  async exists(label = 'ct') {
    return (await listed(this.name(label))) !== undefined;
  }

  /** Made the way an administrator would. Returns its id. */
  async byHand(params: Json = {}, label = 'ct') {
    const vmid = params.vmid ?? (await server.call('GET', '/cluster/nextid'));
    const plain = { ostemplate: IMAGE, hostname: this.name(label), rootfs: `${STORAGE}:0.03125`, unprivileged: 1 };
    await server.call('POST', `/nodes/${server.node}/lxc`, { ...plain, ...params, vmid });
    return String(vmid);
  }

  /** Applies, and asserts whether the container restarted, and that the plan said so. */
  async change(container: Resource, inputs: Json, restarts: boolean) {
    const before = await this.pid();
    const plan = await container.settle(inputs);
    expect([plan.action, plan.planned.last_change.restarts]).toEqual(['update', restarts]);
    expect([(await this.pid()) !== before, await this.pending()]).toEqual([restarts, []]);
    return plan;
  }

  async workspace(cli = clis[0], connection = server.connection) {
    const tf = await Workspace.create(cli);
    return { tf, write: (hcl: string) => tf.write(`${providerBlock(connection, STORAGE)}\n${hcl}`) };
  }

  async cleanUp() {
    for (const name of [...this.#names].reverse()) {
      const found = await listed(name);
      if (!found) continue;
      const path = `/nodes/${found.node}/lxc/${found.vmid}`;
      if (found.status === 'running') await server.call('POST', `${path}/status/stop`);
      await server.call('PUT', `${path}/config`, { protection: 0 });
      await server.call('DELETE', path, { purge: 1 });
    }
  }
}

/** One at a time, since Proxmox hands out a freed id again. */
export function site(title: string, body: (site: Site) => Promise<void>) {
  test(title, async ({ onTestFinished }) => {
    const current = new Site();
    onTestFinished(() => current.cleanUp());
    await body(current);
  });
}
