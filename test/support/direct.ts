// One resource, driven the way the CLIs drive it and held to their consistency rules, but in this process.
// It costs no launch of a CLI, so it suits tests that take thousands of steps.

import { isDeepStrictEqual } from 'node:util';
import { expect } from 'vitest';
import { type Block, type Call, type Diagnostic, type Instance, type Provider, UNKNOWN } from '../../src/plugin/api.ts';
import { decode } from '../../src/plugin/decode.ts';
import { encode } from '../../src/plugin/encode.ts';
import { createProvider } from '../../src/resources/provider.ts';
import { hasUnknown, isObject } from '../../src/schema/inputs.ts';
import type { Json } from './cli-output.ts';

export interface DirectPlan {
  action: 'none' | 'create' | 'update' | 'replace' | 'refused';
  planned?: Json;
  errors: string[];
  warnings: string[];
}

function overTheWire(value: Json, schema: Block): Json {
  const onMismatch = (path: readonly unknown[], type: string) => expect.fail(`${path.join('.')} is no ${type}`);
  return decode(encode(value, schema, { onMismatch, unknownAsNull: false }), schema);
}

/** The wire leaves write-only values out of a plan, and only the configuration has them. */
function withWriteOnly(config: Json, inputs: Json): Json {
  if (!isObject(config) || !isObject(inputs)) return config;
  const merge = ([name, value]: [string, Json]) => [
    name,
    name.endsWith('_wo') ? (inputs[name] ?? null) : withWriteOnly(value, inputs[name]),
  ];
  return Object.fromEntries(Object.entries(config).map(merge));
}

/** Paths at which `actual` breaks a promise of `planned`. */
export function brokenPromises(planned: Json, actual: Json, path = ''): string[] {
  if (planned === UNKNOWN) return [];
  if (!isObject(planned) || !isObject(actual))
    return hasUnknown(planned) || isDeepStrictEqual(planned, actual) ? [] : [path];
  return Object.keys({ ...planned, ...actual }).flatMap((key) =>
    key in planned ? brokenPromises(planned[key], actual[key], `${path}.${key}`) : [`${path}.${key}`],
  );
}

export class DirectResource {
  instance: Instance | null = null;
  tainted = false;
  /** Of every command so far. */
  warnings: string[] = [];

  constructor(
    public settings: Json,
    private readonly type: string,
    /** Abort it to stand in for Ctrl-C. */
    public signal = new AbortController().signal,
  ) {}

  /** Like a run of the CLI, each command has a provider of its own, so nothing is remembered in between. */
  async #command<T>(
    work: (resource: Provider['resources'][string], call: Call, said: (severity: string) => string[]) => Promise<T>,
  ) {
    const provider = createProvider({});
    const diagnostics: Diagnostic[] = [];
    const call = { signal: this.signal, report: (each: Diagnostic) => void diagnostics.push(each) };
    const said = (severity: string) =>
      diagnostics.filter((each) => each.severity === severity).map((each) => `${each.summary}: ${each.detail}`);
    try {
      await provider.configure(overTheWire(this.settings, provider.schema), call);
      return await work(provider.resources[this.type], call, said);
    } finally {
      this.warnings.push(...said('warning'));
      await provider.close();
    }
  }

  #save(instance: Instance | null, schema: Block) {
    expect(hasUnknown(instance?.state), 'state holds no unknown value').toBe(false);
    const privateState = instance?.privateState && JSON.parse(JSON.stringify(instance.privateState));
    this.instance = instance && { state: overTheWire(instance.state, schema), privateState };
  }

  async #plan(resource: Provider['resources'][string], inputs: Json, call: Call, prior = this.instance) {
    const { attributes } = resource.schema;
    const config = overTheWire(inputs, resource.schema);
    const outputs = Object.keys(attributes).filter((name) => attributes[name].presence === 'computed');
    const proposed = { ...config, ...Object.fromEntries(outputs.map((name) => [name, prior?.state[name] ?? null])) };
    const plan = await resource.plan(
      {
        prior: prior?.state ?? null,
        proposed,
        config: withWriteOnly(config, inputs),
        privateState: prior?.privateState,
      },
      call,
    );
    const planned = overTheWire(plan.planned, resource.schema);
    const inputsOf = (value: Json) => Object.entries(value).filter(([name]) => !outputs.includes(name));
    expect(inputsOf(planned), 'planned inputs are the configured ones').toEqual(inputsOf(config));
    return { ...plan, planned, config: withWriteOnly(config, inputs) };
  }

  import(id: string): Promise<void> {
    return this.#command(async (resource, call) => this.#save(await resource.import(id, call), resource.schema));
  }

  /** As a `moved` block from another provider's resource does. */
  move(sourceType: string, sourceState: Json): Promise<void> {
    return this.#command(async (resource, call) =>
      this.#save(await resource.move({ sourceType, sourceVersion: 0, sourceState }, call), resource.schema),
    );
  }

  refresh(): Promise<void> {
    return this.#command(async (resource, call, said) => {
      if (this.instance) this.#save(await resource.read(this.instance, call), resource.schema);
      expect(said('error')).toEqual([]);
    });
  }

  /** Refreshes, then plans. `inputs` may hold unknown values. */
  plan(inputs: Json): Promise<DirectPlan> {
    return this.#command(async (resource, call, said) => {
      const refusal = () =>
        said('error').length > 0 && { action: 'refused' as const, errors: said('error'), warnings: [] };
      resource.validate(withWriteOnly(overTheWire(inputs, resource.schema), inputs), call);
      if (this.instance && !refusal()) this.#save(await resource.read(this.instance, call), resource.schema);
      const early = refusal();
      if (early) return early;
      const { planned, requiresReplace } = await this.#plan(
        resource,
        inputs,
        call,
        this.tainted ? null : this.instance,
      );
      const isSame = isDeepStrictEqual(planned, this.instance?.state);
      const action = !this.instance
        ? 'create'
        : this.tainted || requiresReplace?.length
          ? 'replace'
          : isSame
            ? 'none'
            : 'update';
      return refusal() || { action, planned, errors: [], warnings: said('warning') };
    });
  }

  /** Plans again with every input known, as the CLIs do, and applies. Returns the errors. */
  async apply(plan: DirectPlan, inputs: Json): Promise<string[]> {
    if (plan.action === 'none' || plan.action === 'refused') return plan.errors;
    const refusals = plan.action === 'replace' ? await this.destroy() : [];
    if (refusals.length > 0) return refusals;
    return this.#command(async (resource, call, said) => {
      const { planned, config, privateState } = await this.#plan(resource, inputs, call);
      if (said('error').length > 0) return said('error');
      if (plan.action !== 'replace')
        expect(brokenPromises(plan.planned, planned), 'inconsistent final plan').toEqual([]);
      const prior = this.instance?.state ?? null;
      if (isDeepStrictEqual(planned, prior)) return [];
      this.#save(await resource.apply({ prior, planned, config, privateState }, call), resource.schema);
      const errors = said('error');
      this.tainted = errors.length > 0 && !prior && this.instance !== null;
      if (errors.length === 0) expect(brokenPromises(planned, this.instance?.state), 'inconsistent result').toEqual([]);
      return errors;
    });
  }

  destroy(): Promise<string[]> {
    return this.#command(async (resource, call, said) => {
      if (!this.instance) return [];
      const privateState = this.tainted ? undefined : this.instance.privateState;
      const left = await resource.apply(
        { prior: this.instance.state, planned: null, config: null, privateState },
        call,
      );
      if (left) this.#save(left, resource.schema);
      else [this.instance, this.tainted] = [null, false];
      return said('error');
    });
  }
}

/** The same, with the assertions that most tests make. */
export class Resource extends DirectResource {
  get state(): Json {
    return this.instance?.state;
  }

  /** Applies, and asserts success and an empty second plan. Returns the first plan. */
  async settle(inputs: Json) {
    const plan = await this.plan(inputs);
    expect(await this.apply(plan, inputs)).toEqual([]);
    expect(await this.plan(inputs), 'the second plan').toMatchObject({ action: 'none' });
    return plan;
  }

  async planError(inputs: Json) {
    return (await this.plan(inputs)).errors.join('\n');
  }

  async applyError(inputs: Json) {
    const plan = await this.plan(inputs);
    expect(plan.errors).toEqual([]);
    return (await this.apply(plan, inputs)).join('\n');
  }
}
