// Tests of what only Proxmox VE has. Each gets a cluster of its own, so it may break that as it likes.
import { expect, test } from 'vitest';
import type { Sandbox, SandboxOptions } from '../../src/sandbox/types.ts';
import type { Json } from '../support/cli-output.ts';
import { Resource } from '../support/direct.ts';
import { clis, Workspace } from '../support/workspace.ts';
import { openCluster, providerBlock } from './cluster.ts';

export const KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f ops@example.com';

/** A clone of the sandbox's template, whose guest boots, answers and shuts down. */
export const GUEST = { name: 'vm', clone: { vm: 'debian-template' }, wait_for: { address: 'ipv4' } };

export class Lab {
  constructor(
    readonly sandbox: Sandbox,
    readonly connection: Record<string, unknown>,
  ) {}

  resource(type = 'steady_cloned_vm', connection: Json = {}, storage: string | null = 'local-lvm') {
    return new Resource({ storage, proxmox: { ...this.connection, ...connection } }, type);
  }

  /** A workspace for the first CLI. `write` adds the provider block. */
  async workspace() {
    const tf = await Workspace.create(clis[0]);
    return {
      tf,
      write: (hcl: string, connection: Json = {}) =>
        tf.write(`${providerBlock({ ...this.connection, ...connection })}\n${hcl}`),
    };
  }

  /** The only VM of that name. */
  vm(name = 'vm') {
    const found = this.sandbox.vms().filter(({ config }) => config.name === name);
    expect(found, `VMs named ${name}`).toHaveLength(1);
    return found[0];
  }

  /** Calls the API below a VM's path, as root. */
  call(method: string, below: string, params?: Json, name = 'vm'): Promise<Json> {
    const { node, vmid } = this.vm(name);
    return this.sandbox.call(method, `/nodes/${node}/qemu/${vmid}${below}`, params);
  }

  volume(drive: string) {
    return this.sandbox.volumes().find(({ volid }) => volid === drive.split(',')[0]);
  }

  /** The ids of the volumes that the sandbox did not start with. */
  newVolumes() {
    return this.sandbox
      .volumes()
      .map(({ volid }) => volid)
      .filter((volid) => !volid.includes('-9000-'))
      .sort();
  }

  /** The requests made during `work`. */
  async requestsDuring(work: () => Promise<unknown>) {
    const before = this.sandbox.requests.length;
    await work();
    return this.sandbox.requests.slice(before);
  }

  async writesDuring(work: () => Promise<unknown>) {
    return (await this.requestsDuring(work)).filter(({ method }) => method !== 'GET');
  }
}

export function lab(title: string, body: (lab: Lab) => Promise<void>, options: SandboxOptions = {}) {
  test.concurrent(title, async () => {
    const { sandbox, connection, close } = await openCluster(options);
    try {
      await body(new Lab(sandbox, connection));
    } finally {
      await close();
    }
  });
}
