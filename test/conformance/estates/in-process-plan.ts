// A plan of a whole configuration, with the calls that OpenTofu makes and in an order that it could choose.
import { isDeepStrictEqual } from 'node:util';
import { type Instance, UNKNOWN } from '../../../src/plugin/api.ts';
import type { Json } from '../../support/cli-output.ts';
import {
  type Configuration,
  type Declared,
  declaredIn,
  dependenciesOf,
  mapReferences,
  nameOf,
  toExpression,
  withoutIndex,
} from './configuration.ts';
import { type Node, walk } from './graph.ts';
import type { ProviderRun, Target } from './provider-run.ts';
import type { Random } from './random.ts';
import type { PlannedChange } from './runner.ts';

/** One object in state. */
export interface Entry extends Target {
  instance: Instance;
  tainted?: boolean;
  deposed?: boolean;
  /** Names of blocks. They order its deletion once its configuration is gone. */
  dependencies: string[];
  createBeforeDestroy?: boolean;
}

export interface Change extends PlannedChange {
  entry?: Entry;
  declared?: Declared;
  /** Of the plan's last call. Only a deletion gets it, since all else is planned again at apply. */
  privateState: unknown;
}

export function evaluate(run: ProviderRun, { address, inputs }: Declared, valueAt: (address: string) => Json) {
  return mapReferences(inputs, (reference) => {
    const value = reference.path.reduce((all, key) => (all === UNKNOWN ? all : all?.[key]), valueAt(reference.$to));
    return value === undefined ? run.halt(address, `Invalid index: ${toExpression(reference)}`) : value;
  });
}

/** A block also inherits it from any that refers to it. */
export function createsBeforeDestroy({ block }: Declared, configuration: Configuration) {
  return configuration.blocks.some(
    (each) =>
      each.createBeforeDestroy && (each === block || dependenciesOf(each, configuration).includes(nameOf(block))),
  );
}

export class Planner {
  readonly changes: Change[] = [];
  /** Whether anything is moved or imported, which alone makes a plan not empty. */
  rearranges = false;
  readonly #values = new Map<string, Json>();

  constructor(
    /** Refreshed in place. */
    public state: Entry[],
    private readonly configuration: Configuration,
    private readonly random: Random,
  ) {}

  async plan(run: ProviderRun, replace: string[]) {
    this.#move();
    const declared = declaredIn(this.configuration.blocks);
    const nodes = new Map<Node, string>();
    const add = (address: string, work: Node['work']) =>
      nodes.set({ waitsFor: new Set(), work }, withoutIndex(address));
    for (const each of declared) add(each.address, () => this.#planDeclared(run, each, replace.includes(each.address)));
    for (const entry of this.state) {
      if (!entry.deposed && declared.some(({ address }) => address === entry.address)) continue;
      add(entry.address, async () => {
        if (await this.#refresh(run, entry)) await this.#planDeletion(run, entry);
      });
    }
    for (const [node, name] of nodes) {
      const block = this.configuration.blocks.find((each) => nameOf(each) === name);
      const needed = block ? dependenciesOf(block, this.configuration) : [];
      for (const [other, otherName] of nodes) if (needed.includes(otherName)) node.waitsFor.add(other);
    }
    await walk([...nodes.keys()], this.random);
  }

  /** Follows an ordinary plan, of which only the refreshed state is kept. */
  async planDestroy(run: ProviderRun) {
    this.changes.length = 0;
    const nodes = this.state.map((entry) => ({
      entry,
      waitsFor: new Set<Node>(),
      work: () => this.#planDeletion(run, entry),
    }));
    for (const node of nodes) {
      const name = withoutIndex(node.entry.address);
      for (const other of nodes) if (other.entry.dependencies.includes(name)) node.waitsFor.add(other);
    }
    await walk(nodes, this.random);
  }

  #move() {
    for (const { from, to } of this.configuration.moved) {
      const renamed = (address: string) =>
        address === from || withoutIndex(address) === from ? to + address.slice(from.length) : address;
      const movable = this.state.filter(({ address }) => !this.state.some((each) => each.address === renamed(address)));
      for (const entry of movable) entry.address = renamed(entry.address);
      this.rearranges ||= movable.length > 0;
    }
  }

  async #refresh(run: ProviderRun, entry: Entry) {
    const instance = await run.read(entry, entry.instance);
    if (instance) entry.instance = instance;
    else this.state = this.state.filter((each) => each !== entry);
    return instance ? entry : undefined;
  }

  async #planDeletion(run: ProviderRun, entry: Entry) {
    const { address, type, instance } = entry;
    const request = { prior: instance.state, config: null, privateState: instance.privateState };
    const { privateState } = await run.plan(entry, request);
    this.changes.push({ address, type, action: 'delete', before: instance.state, after: null, entry, privateState });
  }

  async #entryOf(run: ProviderRun, { address, type }: Declared) {
    const stored = this.state.find((each) => each.address === address && !each.deposed);
    if (stored) return this.#refresh(run, stored);
    const id = this.configuration.imports.find(({ to }) => to === address)?.id;
    if (id === undefined) return undefined;
    const entry = { address, type, instance: await run.import({ address, type }, id), dependencies: [] };
    this.state.push(entry);
    this.rearranges = true;
    return (await this.#refresh(run, entry)) ?? run.halt(address, 'Cannot import non-existent remote object');
  }

  async #planDeclared(run: ProviderRun, declared: Declared, isForced: boolean) {
    const { address, type, block } = declared;
    const entry = await this.#entryOf(run, declared);
    const config = await run.validate(
      declared,
      evaluate(run, declared, (other) => this.#values.get(other)),
    );
    const usable = entry?.tainted ? undefined : entry?.instance;
    const prior = usable?.state ?? null;
    let answer = await run.plan(declared, { prior, config, privateState: usable?.privateState });
    const differs = (path: readonly (string | number)[]) => {
      const [old, next] = [prior, answer.planned].map((value) => path.reduce((all, key) => all?.[key], value));
      return !isDeepStrictEqual(old, next);
    };
    const isReplaced = prior !== null && (isForced || answer.requiresReplace.some(differs));
    if (isReplaced)
      answer = await run.plan(declared, { prior: null, config, privateState: answer.privateState }, false);
    const { planned: after, privateState } = answer;
    this.#values.set(address, after);

    const isSame = !isReplaced && isDeepStrictEqual(prior, after);
    if (entry) {
      const needed = dependenciesOf(block, this.configuration);
      entry.dependencies = isSame ? needed : [...new Set([...needed, ...entry.dependencies])];
      entry.createBeforeDestroy = createsBeforeDestroy(declared, this.configuration);
    }
    if (isSame) return;
    const action = !entry ? 'create' : isReplaced || entry.tainted ? 'replace' : 'update';
    const before = entry?.instance.state ?? null;
    this.changes.push({ address, type, action, before, after, entry, declared, privateState });
  }
}
