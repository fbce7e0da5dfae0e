// What the tests of the cluster's objects share. They run on the sandbox or on a real node, and judge by the API as root.
import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { Resource } from '../../support/direct.ts';
import { clis, type Json, Workspace } from '../../support/workspace.ts';
import { providerBlock } from '../cluster.ts';
import { openServer } from '../server.ts';

export const server = await openServer();
export const get = (path: string, params?: Json): Promise<Json> => server.call('GET', path, params);

/** An administrator who is not root. The guide's role manages guests, and none of these. */
export async function administrator(name: string) {
  const [userid, password] = [`${name}@pve`, randomBytes(9).toString('hex')];
  await server.call('POST', '/access/users', { userid, password });
  await server.call('PUT', '/access/acl', { path: '/', roles: 'Administrator', users: userid });
  const { value }: Json = await server.call('POST', `/access/users/${userid}/token/ci`, { privsep: 0 });
  const { api_token: _, ...address } = server.connection;
  return {
    userid,
    byToken: { ...address, api_token: `${userid}!ci=${value}` },
    byPassword: { ...address, username: userid, password },
  };
}

export class Bench {
  readonly #made: Resource[] = [];

  constructor(
    /** Short enough for any name. */
    readonly id: string,
    readonly admin: Awaited<ReturnType<typeof administrator>>,
  ) {}

  /** Destroyed after the test, the last one first. */
  resource(type: string, connection: Json = this.admin.byToken) {
    const resource = new Resource(
      { storage: server.storages[0], proxmox: connection },
      /^(vm|storage|network)$/.test(type) ? `steady_${type}` : `steady_proxmox_${type}`,
    );
    this.#made.unshift(resource);
    return resource;
  }

  async made(type: string, inputs: Json) {
    const resource = this.resource(type);
    await resource.settle(inputs);
    return resource;
  }

  /** Imports what `original` stands for, and asserts that its inputs then ask for no change on the platform. */
  async expectImport(type: string, original: Resource, inputs: Json, read: () => Promise<Json>) {
    const [twin, before] = [this.resource(type), await read()];
    this.#made.shift();
    await twin.import(original.state.id);
    expect((await twin.settle(inputs)).action).not.toBe('replace');
    expect(await read()).toEqual(before);
    return twin;
  }

  async workspace(cli = clis[0]) {
    const tf = await Workspace.create(cli);
    return { tf, write: (hcl: string) => tf.write(`${providerBlock(this.admin.byToken, server.storages[0])}\n${hcl}`) };
  }

  async cleanUp() {
    for (const resource of this.#made) expect.soft(await resource.destroy()).toEqual([]);
    await server.call('DELETE', `/access/users/${this.admin.userid}`);
  }
}

export function bench(title: string, body: (bench: Bench) => Promise<void>) {
  test(title, async () => {
    const id = `t${randomBytes(3).toString('hex')}`;
    const current = new Bench(id, await administrator(`${id}-admin`));
    try {
      await body(current);
    } finally {
      await current.cleanUp();
    }
  });
}

/** Without what changes by itself. */
export function plain(answer: Json): Json {
  if (Array.isArray(answer)) return answer.map(plain);
  const { digest: _digest, pos: _pos, ipversion: _version, 'next-run': _next, ...rest } = answer;
  for (const key of ['content', 'nodes'].filter((each) => rest[each])) rest[key] = rest[key].split(',').sort().join();
  return rest;
}
