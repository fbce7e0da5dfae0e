// A sandbox for tests of the driver. Every request that reaches it must fit Proxmox's API schema.
import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import { startSandbox } from '../../src/sandbox/index.ts';
import type { Sandbox, SandboxOptions } from '../../src/sandbox/types.ts';
import { violationsOf } from './api-schema.ts';

/** The role that the guide tells users to make, so that every test also shows that it suffices. */
export const ROLE = /--privs "([^"]+)"/
  .exec(readFileSync(new URL('../../docs/guides/proxmox.md', import.meta.url), 'utf8'))[1]
  .split(/[\s\\]+/);

export function roleFor(version = '') {
  return version.startsWith('8') ? [...ROLE.filter((name) => !name.includes('GuestAgent')), 'VM.Monitor'] : ROLE;
}

export interface Cluster {
  sandbox: Sandbox;
  /** The `proxmox` block's settings. */
  connection: Record<string, unknown>;
  /** What has not fitted the schema so far. */
  violations: Set<string>;
  /** Fails if any request did not fit the schema. */
  close(): Promise<void>;
}

export async function openCluster(options: SandboxOptions = {}): Promise<Cluster> {
  const violations = new Set<string>();
  const sandbox = await startSandbox({
    // So that a guest without a host goes to the first node, where most tests look for it.
    hostMemory: { pve2: 32 * 2 ** 30, pve3: 32 * 2 ** 30 },
    ...options,
    onRequest(request) {
      for (const violation of violationsOf(request)) violations.add(violation);
      options.onRequest?.(request);
    },
  });
  return {
    sandbox,
    violations,
    connection: {
      endpoint: sandbox.endpoint,
      api_token: sandbox.createToken({ '/': roleFor(options.version) }),
      fingerprint: sandbox.fingerprint,
    },
    async close() {
      await sandbox.close();
      expect([...violations], 'requests that do not fit the API schema').toEqual([]);
    },
  };
}

export function providerBlock(connection: Record<string, unknown>, storage: string | null = 'local-lvm') {
  const settings = Object.entries(connection).flatMap(([name, value]) =>
    value === undefined ? [] : `${name} = ${JSON.stringify(value)}`,
  );
  return `provider "steady" {\n storage = ${JSON.stringify(storage)}\n proxmox {\n${settings.join('\n')}\n}\n}`;
}
