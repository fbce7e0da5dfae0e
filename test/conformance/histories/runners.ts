// Two ways to plan and apply one VM: through the provider's handlers, or through a real CLI.
import { type Inputs, UNKNOWN, withInput } from '../../../src/schema/inputs.ts';
import type { Json } from '../../support/cli-output.ts';
import { DirectResource } from '../../support/direct.ts';
import { platform } from '../platform.ts';
import type { Scenario } from '../scenario.ts';

export interface Planned {
  /** Why the plan failed; empty if it did not. */
  refusal: string;
  isEmpty: boolean;
  /** Whether the plan says that the VM will restart; undefined if it says that it may. */
  restarts: boolean | undefined;
  /** Returns the errors. */
  apply(): Promise<string>;
}

export interface Runner {
  /** The inputs at the `late` paths are unknown until apply. */
  plan(inputs: Inputs, late?: string[]): Promise<Planned>;
  state(): Promise<{ attributes: Json; privateState: Json }>;
  destroy(): Promise<string>;
}

const announced = (warnings: string[]) =>
  warnings.some((each) => each.includes('may restart'))
    ? undefined
    : warnings.some((each) => each.includes('will restart'));

export function directRunner(type: string): Runner {
  const resource = new DirectResource(platform.providerSettings, type);
  return {
    async plan(inputs, late = []) {
      const plan = await resource.plan(late.reduce((all, path) => withInput(all, path.split('.'), UNKNOWN), inputs));
      return {
        refusal: plan.errors.join('\n'),
        isEmpty: plan.action === 'none',
        restarts: announced(plan.warnings),
        apply: async () => (await resource.apply(plan, inputs)).join('\n'),
      };
    },
    state: async () => ({ attributes: resource.instance?.state, privateState: resource.instance?.privateState }),
    destroy: async () => (await resource.destroy()).join('\n'),
  };
}

/** Every input is known at plan here. */
export function cliRunner(s: Scenario, type: string): Runner {
  const errorsOf = async (...args: string[]) => {
    const { code, stderr } = await s.tf.run(args[0], '-no-color', ...args.slice(1));
    return code === 0 ? '' : stderr.replace(/\s+/g, ' ');
  };
  return {
    async plan(inputs) {
      await s.write('');
      await s.tf.write(JSON.stringify({ resource: { [type]: { vm: inputs } } }), 'vm.tf.json');
      const { code, stdout, stderr } = await s.tf.run('plan', '-no-color', '-detailed-exitcode', '-out=step.tfplan');
      return {
        refusal: code === 1 ? stderr.replace(/\s+/g, ' ') : '',
        isEmpty: code === 0,
        restarts: announced([stdout]),
        apply: () => errorsOf('apply', 'step.tfplan'),
      };
    },
    async state() {
      const instance = await s.tf.instance(`${type}.vm`);
      return {
        attributes: instance.attributes,
        privateState: JSON.parse(Buffer.from(instance.private, 'base64').toString()),
      };
    },
    destroy: () => errorsOf('destroy', '-auto-approve'),
  };
}
