// A root module, and what the real CLI spends on it.
import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { PROVIDER_SOURCE } from '../../src/cli/package.ts';
import { STATE_VERSION } from '../../src/resources/guest/state.ts';
import type { Bed, Fleet } from './fleet.ts';
import { meterNode, sum } from './usage.ts';

export interface Setup {
  readonly cli: string;
  /** Under this the CLI installs the script. */
  readonly env: NodeJS.ProcessEnv;
  /** Under this, the executable. Undefined where none can be built. */
  readonly executableEnv: NodeJS.ProcessEnv | undefined;
  readonly scratch: string;
}

export interface Cost {
  readonly wallMs: number;
  readonly cliCpuMs: number;
  /** Of all its launches. */
  readonly providerCpuMs: number;
  readonly providerPeakMiB: number;
  readonly requests: number;
}

/** `times` ends with the user and system time of the shell's descendants. */
const TIMED = '"$@" && times';

export class Project {
  private constructor(
    private readonly setup: Setup,
    private readonly bed: Bed,
    private readonly folder: string,
  ) {}

  static async create(setup: Setup, bed: Bed, resource: object): Promise<Project> {
    const project = new Project(setup, bed, await mkdtemp(join(setup.scratch, 'project')));
    await project.#write('main.tf.json', {
      terraform: { required_providers: { steady: { source: PROVIDER_SOURCE } } },
      provider: { steady: bed.settings },
      resource,
    });
    await project.#exec(['init']);
    return project;
  }

  /** The fleet as one resource with a `count`, and its state. */
  static async managing(setup: Setup, { bed, vms, prefix }: Fleet): Promise<Project> {
    const fleet = { ...bed.inputs, count: vms.length, name: `${prefix}-\${count.index}` };
    const project = await Project.create(setup, bed, { steady_vm: { fleet } });
    const instances = vms.map(({ state, privateState }, index) => ({
      index_key: index,
      schema_version: STATE_VERSION,
      attributes: state,
      private: Buffer.from(JSON.stringify(privateState)).toString('base64'),
    }));
    await project.#write('terraform.tfstate', {
      version: 4,
      terraform_version: '1.11.0',
      serial: 1,
      lineage: randomUUID(),
      resources: [
        { mode: 'managed', type: 'steady_vm', name: 'fleet', provider: `provider["${PROVIDER_SOURCE}"]`, instances },
      ],
    });
    return project;
  }

  /** Fails unless the plan is empty. */
  noOpPlan(): Promise<Cost> {
    return this.run('plan', '-detailed-exitcode');
  }

  async run(...args: string[]): Promise<Cost> {
    const [requests, start] = [this.bed.requests(), performance.now()];
    const { result, processes } = await meterNode(this.setup.scratch, (env) => this.#exec(args, env));
    const wallMs = performance.now() - start;
    const times = [...result.matchAll(/(\d+)m([\d.]+)s/g)].slice(-2);
    const totalMs = sum(times.map(([, minutes, seconds]) => Number(minutes) * 60_000 + Number(seconds) * 1000));
    const providerCpuMs = sum(processes.map(({ cpuMs }) => cpuMs));
    return {
      wallMs,
      cliCpuMs: totalMs - providerCpuMs,
      providerCpuMs,
      providerPeakMiB: Math.max(...processes.map(({ peakMiB }) => peakMiB)),
      requests: this.bed.requests() - requests,
    };
  }

  async #exec([command = '', ...args]: string[], env: NodeJS.ProcessEnv = {}): Promise<string> {
    const { stdout } = await promisify(execFile)(
      'bash',
      ['-c', TIMED, 'bash', this.setup.cli, command, '-no-color', ...args],
      { cwd: this.folder, env: { ...this.setup.env, ...env, LC_ALL: 'C' }, maxBuffer: 2 ** 30 },
    ).catch(({ stdout, stderr, code }) => {
      throw new Error(`${command} exited with ${code}:\n${`${stdout}${stderr}`.slice(-3000)}`);
    });
    return stdout;
  }

  #write(file: string, content: object): Promise<void> {
    return writeFile(join(this.folder, file), JSON.stringify(content));
  }
}
