// The life cycle that images, disks, snapshots, networks and storages share.

import { isDeepStrictEqual } from 'node:util';
import { reportFailure, reportProblems, warn } from '../../lifecycle/diagnostics.ts';
import type { Session } from '../../lifecycle/session.ts';
import { type Limit, READ_LIMIT, runOperation } from '../../lifecycle/task.ts';
import {
  type ApplyRequest,
  type Call,
  type Instance,
  type ObjectValue,
  type Plan,
  type PlanRequest,
  type Resource,
  UNKNOWN,
} from '../../plugin/api.ts';
import { type Findings, type Inputs, inputAt } from '../../schema/inputs.ts';
import { type Problem, Refusal } from '../../schema/problem.ts';
import { absorbTree, describeTree, mapValues, readTree, type Tree } from '../../schema/tree.ts';
import { fillUnknown } from '../guest/state.ts';
import { inputAttributes, outputAttributes } from '../schema.ts';
import type { Context, Edit, Fields, Kind } from './object-type.ts';

/** Private state. */
interface Memory {
  readonly seen?: Inputs;
  /** Until the first apply, which takes the configuration's word for how the object was made. */
  readonly imported?: boolean;
}

export class ObjectResource<C extends Fields, Found> implements Resource {
  readonly version = 1;
  readonly schema: Resource['schema'];

  constructor(
    private readonly session: Session,
    private readonly kind: Kind<C, Found>,
  ) {
    const attributes = { ...inputAttributes(kind.fields), ...outputAttributes(kind.outputs) };
    this.schema = { description: kind.description, attributes };
  }

  validate(config: ObjectValue, call: Call): void {
    reportProblems(call, this.#read(config).problems);
  }

  async read(instance: Instance, call: Call): Promise<Instance | null> {
    if (!this.session.connection) return instance;
    const { state } = instance;
    const memory = memoryIn(instance.privateState);
    try {
      const found = await this.#run(call, state, READ_LIMIT, (context) => this.kind.find(state, context));
      if (found === undefined) return null;
      const { seen, outputs } = this.kind.describe(found);
      const inputs = absorbTree(this.kind.fields, state, seen, memory.seen);
      return { state: { ...inputs, ...outputs } as ObjectValue, privateState: { ...memory, seen } };
    } catch (error) {
      reportFailure(call, `read ${this.#subject(state)}`, error);
      return instance;
    }
  }

  async import(id: string, call: Call): Promise<Instance> {
    const found = await this.#run(call, { id }, READ_LIMIT, (context) => this.kind.find({ id }, context));
    if (found === undefined) throw new Error(`There is no ${this.kind.noun} "${id}". Give its name or id.`);
    const { seen, outputs } = this.kind.describe(found);
    const inputs = { ...describeTree(this.kind.fields, seen), ...this.kind.importedInputs?.(id) };
    return { state: { ...inputs, ...outputs } as ObjectValue, privateState: { seen, imported: true } };
  }

  async plan({ prior, config, privateState }: PlanRequest, call: Call): Promise<Plan> {
    const subject = this.#subject(config ?? prior ?? {});
    if (!config) {
      if (prior?.protect) reportProblems(call, [this.#protected()], subject);
      return { planned: null, privateState };
    }
    const inputs = mapValues(this.kind.fields, (_, name) => config[name] ?? null);
    const outputs = mapValues(this.kind.outputs, (_, name) => (prior ? (prior[name] ?? null) : UNKNOWN));
    const { settings, problems, unknown } = this.#read(config);
    const lacks = prior || problems.length + unknown.length > 0 ? [] : (this.kind.checkNew?.(settings) ?? []);
    const refused = reportProblems(call, [...problems, ...lacks, ...this.#platformProblems()], subject);
    if (!prior) this.session.expect(this.kind.satisfies, config.name);
    if (!prior || refused) return { planned: { ...inputs, ...outputs }, privateState };

    const memory = memoryIn(privateState);
    const edit = this.#edit(prior, memory, settings, unknown);
    const verdict = this.kind.review(edit);
    reportProblems(call, verdict.problems ?? [], subject);
    const planned = { ...inputs, ...outputs, ...verdict.outputs };
    if (!isDeepStrictEqual(planned, { ...prior })) {
      this.session.expect(this.kind.satisfies, config.name, prior.id);
      if (memory.imported && !Object.keys(inputs).some(edit.changes) && !verdict.outputs) {
        warn(call, `Only the state of ${subject} changes`, 'It was imported. Applying records its configuration.');
      }
    }
    return { planned, requiresReplace: verdict.replace?.map((name) => [name]), privateState };
  }

  async apply({ prior, planned, privateState }: ApplyRequest, call: Call): Promise<Instance | null> {
    const action = planned ? (prior ? 'update' : 'create') : 'delete';
    const written = planned ?? prior ?? {};
    const { settings } = this.#read(written);
    const limit = { ms: Number(inputAt(settings, ['timeouts', action])), setting: `timeouts.${action}` };
    try {
      if (!planned && prior?.protect) throw new Refusal(this.#protected());
      const found = await this.#run(call, written, limit, async (context) => {
        if (!prior) return this.kind.create(settings, context, written);
        const present = await this.kind.find(prior, context);
        if (!planned) return present === undefined ? undefined : void (await this.kind.delete(present, context));
        if (present === undefined) throw new Error('It no longer exists. Plan again to make it anew.');
        return this.kind.update?.(present, settings, context) ?? present;
      });
      if (found === undefined) return null;
      const { seen, outputs } = this.kind.describe(found);
      return { state: fillUnknown(planned, outputs) as ObjectValue, privateState: { seen } };
    } catch (error) {
      reportFailure(call, `${action} ${this.#subject(written)}`, error);
      return prior && { state: prior, privateState };
    }
  }

  #read(written: Inputs): Findings & { settings: Tree<C> } {
    const findings: Findings = { problems: [], unknown: [] };
    const settings = readTree(this.kind.fields, written, findings);
    if (findings.problems.length + findings.unknown.length === 0) {
      findings.problems.push(...(this.kind.check?.(settings) ?? []));
    }
    return { ...findings, settings };
  }

  #edit(state: ObjectValue, memory: Memory, after: Tree<C>, unknown: Findings['unknown']): Edit<C> {
    const before = this.#read(state).settings;
    const isKnown = (name: string): boolean => !unknown.some(([root]) => root === name);
    const changes = (name: keyof C & string): boolean => {
      const field = this.kind.fields[name];
      const role = field?.node === 'field' ? field.role : 'setting';
      if (name === 'timeouts' || role === 'option' || (role === 'creation' && memory.imported)) return false;
      if (!isKnown(name)) return true;
      const asksNothingNew: unknown[] = [before[name], ...(role === 'sticky' ? ['', memory.seen?.[name]] : [])];
      return !asksNothingNew.some((value) => isDeepStrictEqual(value, after[name]));
    };
    return { before, after, state, changes, isKnown };
  }

  #platformProblems(): Problem[] {
    const [{ onlyOn, noun }, { platform }] = [this.kind, this.session];
    if (!onlyOn || !platform || platform === onlyOn) return [];
    const message = `steady_${noun} works only on ${onlyOn}. On ${platform}, name an existing ${noun} in the VM.`;
    return [{ path: [], message }];
  }

  #protected(): Problem {
    const message =
      `The ${this.kind.noun} is protected, so it is not destroyed. To destroy it, first apply protect = false ` +
      '(after "untaint", if it is tainted). To keep it and only stop managing it, use "state rm".';
    return { path: ['protect'], message };
  }

  #subject({ name, id }: Inputs): string {
    const label = [name, id].find((each) => typeof each === 'string');
    return label ? `${this.kind.noun} "${label}"` : `a new ${this.kind.noun}`;
  }

  #run<T>(call: Call, written: Inputs, limit: Limit, work: (context: Context) => Promise<T>): Promise<T> {
    const problems = this.#platformProblems();
    if (problems.length > 0) throw new Refusal(...problems);
    const { driver } = this.session;
    return runOperation(call, this.#subject(written), limit, (operation) => work({ driver, operation }));
  }
}

function memoryIn(privateState: unknown): Memory {
  return typeof privateState === 'object' && privateState !== null ? privateState : {};
}
