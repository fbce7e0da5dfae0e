import { existsSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { defineConfig, type TestProjectInlineConfiguration } from 'vitest/config';
import { planting } from './test/conformance/histories/planted-bugs.ts';

const MINUTE = 60_000;

/** These look inside the sandbox or break it, so they have no place on a real node. */
const NEED_THE_SANDBOX = [
  'test/proxmox/*.test.ts',
  'test/proxmox/switch/**',
  'test/conformance/data-loss/**',
  'test/conformance/{compatibility,estates,examples,faults,first-boot,hostile-text,interruptions}.test.ts',
  'test/conformance/{planned-source,rebuild,requests,secrets}.test.ts',
];
/** Slow files, nearly all of which another platform's tier runs too. They are left to `npm run test:thorough`. */
const SPARED: Record<string, string[]> = process.env.STEADY_THOROUGH
  ? {}
  : {
      libvirt: [
        'test/conformance/{estates,examples,faults,field-changes,histories,import,interruptions}.test.ts',
        'test/conformance/{planned-source,rebuild,restart-groups,restarts,data-loss/ownership}.test.ts',
        'test/conformance/{first-boot,moves,data-loss/taken}.test.ts',
        'test/libvirt/daemon.test.ts',
      ],
      proxmox: [
        'test/conformance/{hostile-text,data-loss/conflicts,data-loss/successors}.test.ts',
        'test/proxmox/parallel.test.ts',
      ],
      vsphere: [
        'test/conformance/{clones,estates,faults,field-changes,first-boot,hostile-text,import,interruptions}.test.ts',
        'test/conformance/{moves,planned-source,rebuild,restart-groups,restarts}.test.ts',
        'test/conformance/data-loss/{conflicts,order,ownership,successors,taken}.test.ts',
      ],
    };
const isOnRealNode = Boolean(process.env.STEADY_PROXMOX_ENDPOINT);

/** A tier that drives the real CLIs. If its folder has a setup.ts, that runs once, before its tests. */
function endToEnd(name: string, include: string[], env: Record<string, string> = {}): TestProjectInlineConfiguration {
  const setup = `test/${name}/setup.ts`;
  return {
    plugins: process.env.STEADY_PLANT ? [planting(process.env.STEADY_PLANT)] : [],
    test: {
      name,
      include: [...include, `test/${name}/**/*.test.ts`],
      exclude:
        name === 'proxmox' && isOnRealNode ? NEED_THE_SANDBOX : ['test/proxmox/real/**', ...(SPARED[name] ?? [])],
      env,
      globalSetup: ['test/support/global-setup.ts', ...(existsSync(new URL(setup, import.meta.url)) ? [setup] : [])],
      testTimeout: 10 * MINUTE,
      hookTimeout: 10 * MINUTE,
      maxConcurrency: 3,
    },
  };
}

export default defineConfig({
  test: {
    // The workers mostly wait for other processes, so no core is kept back for vitest itself.
    // On one node, test files would meet each other's VMs.
    maxWorkers: isOnRealNode ? 1 : availableParallelism(),
    minWorkers: 1,
    projects: [
      { test: { name: 'unit', include: ['test/unit/**/*.test.ts'], testTimeout: MINUTE } },
      {
        test: { name: 'vcsim', include: ['test/vcsim/*.test.ts'], testTimeout: 10 * MINUTE, hookTimeout: 10 * MINUTE },
      },
      endToEnd('cli', []),
      endToEnd('cloud', [], { STEADY_PLATFORM: 'libvirt' }),
      ...['libvirt', 'proxmox', 'vsphere'].map((platform) =>
        endToEnd(platform, ['test/conformance/**/*.test.ts'], { STEADY_PLATFORM: platform }),
      ),
    ],
  },
});
