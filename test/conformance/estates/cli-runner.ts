import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import type { Json } from '../../support/cli-output.ts';
import type { Result } from '../../support/process.ts';
import { type Cli, Workspace } from '../../support/workspace.ts';
import { platform } from '../platform.ts';
import { toHcl } from './configuration.ts';
import type { Outcome, PlannedChange, Runner } from './runner.ts';

const PLAN_FILE = 'step.tfplan';

function outcomeOf({ code, stdout, stderr }: Result): Outcome {
  const all = stdout
    .split('\n')
    .filter((line) => line.includes('"type":"diagnostic"'))
    .map((line) => JSON.parse(line).diagnostic);
  const [errors, warnings] = ['error', 'warning'].map((severity) =>
    all
      .filter((each) => each.severity === severity)
      .map(({ address, summary, detail }) => ({ address, text: `${summary}: ${detail}` })),
  );
  expect(code === 0 || code === 2 || errors.length > 0, `the CLI exited with ${code}: ${stderr}`).toBe(true);
  return { errors, warnings };
}

function changeOf({ address, type, change: { actions, before, after } }: Json): PlannedChange[] {
  const action = actions.length === 2 ? 'replace' : actions[0];
  return action === 'no-op' ? [] : [{ address, type, action, before, after }];
}

export async function cliRunner(cli: Cli): Promise<Runner> {
  const tf = await Workspace.create(cli);
  // A round takes three commands, and launching the provider would cost more than they do.
  tf.launches = false;
  const stateFile = join(tf.dir, 'terraform.tfstate');
  const readState = () => readFile(stateFile, 'utf8').catch(() => '');
  const succeed = async (...args: string[]) => {
    const { code, stdout, stderr } = await tf.run(...args);
    expect(code, `${args.join(' ')}: ${stderr}`).toBe(0);
    return stdout;
  };
  return {
    async plan(configuration, { replace = [], destroy } = {}) {
      await tf.write(`${platform.provider}\n${toHcl(configuration)}`);
      const orders = [...replace.map((address) => `-replace=${address}`), ...(destroy ? ['-destroy'] : [])];
      const result = await tf.run('plan', '-json', '-detailed-exitcode', `-out=${PLAN_FILE}`, ...orders);
      return {
        ...outcomeOf(result),
        isEmpty: result.code === 0,
        changes: async () =>
          (JSON.parse(await succeed('show', '-json', PLAN_FILE)).resource_changes ?? []).flatMap(changeOf),
        apply: async () => outcomeOf(await tf.run('apply', '-json', PLAN_FILE)),
      };
    },
    async state() {
      const { resources = [] } = JSON.parse((await readState()) || '{}');
      return resources.flatMap(({ type, name, instances }: Json) =>
        instances.map(({ index_key: index, attributes, deposed }: Json) => ({
          address: `${type}.${name}${index === undefined ? '' : `[${index}]`}`,
          type,
          attributes,
          deposed: Boolean(deposed),
        })),
      );
    },
    taint: async (address) => void (await succeed('taint', address)),
    forget: async (address) => void (await succeed('state', 'rm', address)),
    async backUp() {
      const saved = await readState();
      return () => writeFile(stateFile, saved);
    },
  };
}
