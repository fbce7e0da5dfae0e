// One launch of the provider, in this process. Values pass through the wire's encoding, as they do with a CLI.
import { setMaxListeners } from 'node:events';
import type { Block, Call, Instance, Resource } from '../../../src/plugin/api.ts';
import { Exchange, packPrivate, unpackPrivate } from '../../../src/plugin/exchange.ts';
import { Severity } from '../../../src/plugin/wire/tfplugin6_pb.ts';
import { createProvider } from '../../../src/resources/provider.ts';
import type { Json } from '../../support/cli-output.ts';
import { platform } from '../platform.ts';
import type { Outcome } from './runner.ts';

/** Ends the work on one resource, and on all that waits for it. The reason is among the run's errors. */
export class Halted extends Error {}

export interface Target {
  address: string;
  type: string;
}

const overTheWire = (value: Json, exchange: Exchange): Json =>
  exchange.unpack(exchange.pack(value, exchange.hasError()) as Json);
const copyOfPrivate = (privateState: unknown) => unpackPrivate(packPrivate(privateState));
const received = (instance: Instance | null, exchange: Exchange) =>
  instance && { state: overTheWire(instance.state, exchange), privateState: copyOfPrivate(instance.privateState) };

export class ProviderRun implements Outcome {
  readonly errors: Outcome['errors'] = [];
  readonly warnings: Outcome['warnings'] = [];
  readonly #provider = createProvider({});
  readonly #signal = new AbortController().signal;

  static async during(work: (run: ProviderRun) => Promise<unknown>): Promise<Outcome> {
    const run = new ProviderRun();
    setMaxListeners(0, run.#signal);
    try {
      await run.#call('provider', run.#provider.schema, 'configure the provider', (exchange) =>
        run.#provider.configure(overTheWire(platform.providerSettings, exchange), exchange),
      );
      await work(run);
    } catch (error) {
      if (!(error instanceof Halted)) throw error;
    } finally {
      await run.#provider.close();
    }
    return { errors: run.errors, warnings: run.warnings };
  }

  halt(address: string, text: string): never {
    this.errors.push({ address, text });
    throw new Halted();
  }

  async #call<T>(address: string, schema: Block, goal: string, work: (call: Exchange) => T, showsWarnings = true) {
    const exchange = new Exchange(this.#signal, schema);
    const { value, problems } = await exchange.answer(goal, async () => ({ value: await work(exchange) }));
    for (const { severity, summary, detail } of problems) {
      const notice = { address, text: `${summary}: ${detail}` };
      if (severity === Severity.ERROR) this.errors.push(notice);
      else if (showsWarnings) this.warnings.push(notice);
    }
    return { value, hasFailed: exchange.hasError() };
  }

  async #require<T>(
    { address, type }: Target,
    verb: string,
    work: (resource: Resource, call: Call & Exchange) => T,
    showsWarnings = true,
  ) {
    const resource = this.#provider.resources[type];
    const goal = `${verb} ${type}`;
    const reply = await this.#call(address, resource.schema, goal, (call) => work(resource, call), showsWarnings);
    if (reply.hasFailed) throw new Halted();
    return reply.value as Awaited<T>;
  }

  /** Gives the inputs as the provider gets them, with every attribute that is not set as null. */
  validate(target: Target, inputs: Json): Promise<Json> {
    return this.#require(target, 'validate', (resource, call) => {
      const config = overTheWire(inputs, call);
      resource.validate(config, call);
      return config;
    });
  }

  import(target: Target, id: string) {
    return this.#require(target, 'import', async (resource, call) => received(await resource.import(id, call), call));
  }

  read(target: Target, instance: Instance) {
    return this.#require(target, 'read', async (resource, call) => received(await resource.read(instance, call), call));
  }

  plan(target: Target, request: { prior: Json; config: Json; privateState?: unknown }, showsWarnings = true) {
    const work = async (resource: Resource, call: Exchange) => {
      const { prior, config } = request;
      const outputs = Object.entries(resource.schema.attributes)
        .filter(([, { presence }]) => presence === 'computed')
        .map(([name]) => [name, prior?.[name] ?? null]);
      const proposed = config && { ...config, ...Object.fromEntries(outputs) };
      const { planned, requiresReplace = [], privateState } = await resource.plan({ ...request, proposed }, call);
      return { planned: overTheWire(planned, call), requiresReplace, privateState: copyOfPrivate(privateState) };
    };
    return this.#require(target, 'plan', work, showsWarnings);
  }

  /** A failure may come with an object, which is then to be stored. */
  async apply({ address, type }: Target, request: { prior: Json; planned: Json; config: Json; privateState: unknown }) {
    const resource = this.#provider.resources[type];
    const { value, hasFailed } = await this.#call(
      address,
      resource.schema,
      `apply the change to ${type}`,
      async (call) => received(await resource.apply(request, call), call),
    );
    return { instance: value ?? null, hasFailed };
  }
}
