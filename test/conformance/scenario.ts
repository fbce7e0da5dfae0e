import { randomBytes } from 'node:crypto';
import { type ExpectStatic, expect, test } from 'vitest';
import { Resource } from '../support/direct.ts';
import { clis, Workspace } from '../support/workspace.ts';
import { type Feature, platform, type TemplateRequest, type VmView } from './platform.ts';

/** Settings for a VM without a system: small, and quick to stop although nothing heeds a shutdown. */
export const IDLE = `force_shutdown = true
  timeouts = { shutdown = "1s" }`;

export class Scenario {
  readonly #suffix = randomBytes(3).toString('hex');
  readonly #names: string[] = [];

  constructor(
    readonly tf: Workspace,
    /** Soft assertions in a concurrent test need that test's own. */
    readonly expect: ExpectStatic,
  ) {}

  /** A VM name that no other test uses. Whatever has it is deleted when the test ends. */
  name(label: string) {
    const name = `${label}-${this.#suffix}`;
    if (!this.#names.includes(name)) this.#names.push(name);
    return name;
  }

  write(hcl: string, provider = platform.provider) {
    return this.tf.write(`${provider}\n${hcl}`);
  }

  async template(request: Partial<TemplateRequest> = {}) {
    const name = this.name('golden');
    await platform.makeTemplate({
      name,
      cpus: 2,
      memoryMiB: 256,
      description: 'By hand',
      disks: 1,
      nics: 1,
      ...request,
    });
    return name;
  }

  async cleanUp() {
    for (const name of this.#names.reverse()) await platform.outside.delete(name);
  }
}

/** The VM as the platform has it. It must exist. */
export async function view(name: string): Promise<VmView> {
  const found = await platform.view(name);
  expect(found, `the platform has a VM named ${name}`).toBeDefined();
  return found as VmView;
}

export function summaries(result: { warnings: { summary: string }[] }) {
  return result.warnings.map((warning) => warning.summary);
}

interface Options {
  needs?: Feature;
  /** For a scenario in which the CLI makes no difference. It runs with the first. */
  oneCli?: boolean;
  /** For one that is about how the CLIs differ. */
  eachCli?: boolean;
  /** For one that runs so many guests that others beside it would starve. */
  alone?: boolean;
  /** See `isSpared`. */
  slowOn?: string;
  timeout?: number;
}

/** Whether a test that is slow on these platforms, and runs on another, is left to `npm run test:thorough` here. */
export function isSpared(slowOn = '') {
  return !process.env.STEADY_THOROUGH && slowOn.split(' ').includes(platform.name);
}

/** Proxmox hands out a freed id again, and its volumes' names with it, so one test could see another's as its own. */
export const RUNS_ALONE = platform.name === 'proxmox';

/** Proxmox begins with the other CLI, so that a scenario meets one there and the other on libvirt. */
let turn = platform.name === 'proxmox' ? 1 : 0;

/** The CLIs take turns, which keeps CI within its time. vSphere adds nothing to how they differ. */
function clisFor({ oneCli, eachCli }: Options) {
  if (oneCli || platform.name === 'vsphere') return clis.slice(0, 1);
  return eachCli ? clis : [clis[turn++ % clis.length]];
}

/** A test that calls the provider's handlers directly, which costs a hundredth of the time. */
export function direct(title: string, body: (s: DirectScenario) => Promise<void>) {
  (RUNS_ALONE ? test : test.concurrent)(title, async (context) => {
    const current = new DirectScenario(undefined, context.expect);
    try {
      await body(current);
    } finally {
      await current.cleanUp();
    }
  });
}

class DirectScenario extends Scenario {
  resource(type = 'steady_vm') {
    return new Resource(platform.providerSettings, type);
  }
}

/** A test through a real CLI. A founding case runs with each, and launches the provider. */
export function scenario(title: string, body: (scenario: Scenario) => Promise<void>, options: Options = {}) {
  const define = RUNS_ALONE || options.alone ? test : test.concurrent;
  const isFounding = title.startsWith('founding case');
  for (const cli of clisFor({ eachCli: isFounding, ...options })) {
    define(`${title} [${cli}]`, options.timeout ? { timeout: options.timeout } : {}, async (context) => {
      const lack = options.needs && platform.lacks[options.needs];
      if (lack) context.skip(lack);
      if (isSpared(options.slowOn)) context.skip('Left to the thorough run.');
      const current = new Scenario(await Workspace.create(cli), context.expect);
      current.tf.launches ||= isFounding;
      try {
        await body(current);
      } finally {
        await current.cleanUp();
      }
    });
  }
}
