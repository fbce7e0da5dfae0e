// The provider service: a table with one handler for each method in the .proto file.
import type { Action, Block, DataSource, Instance, Listing, ObjectValue, Provider, Resource } from './api.ts';
import { Catalog, type Entries } from './catalog.ts';
import { findConfigTraps } from './config-traps.ts';
import { decode, decodeJson } from './decode.ts';
import { Exchange, type Problems, packPrivate, unpackPrivate } from './exchange.ts';
import type { Method } from './grpc.ts';
import { identityBlock, packIdentity, wireIdentities } from './identity.ts';
import { parseJsonExactly } from './numbers.ts';
import { wireBody, wirePath } from './schema.ts';
import {
  type DeepPartial,
  type MessageFns,
  type Packed,
  ProviderDefinition as Service,
  type StoredState,
  type Versioned,
} from './wire/tfplugin6_pb.ts';

type Rpcs = typeof Service.methods;
type Reply<Name extends keyof Rpcs> = DeepPartial<ReturnType<Rpcs[Name]['responseType']['decode']>>;
type Handlers = {
  readonly [Name in keyof Rpcs]: (
    request: ReturnType<Rpcs[Name]['requestType']['decode']>,
    send: (event: Reply<Name>) => void,
  ) => Promise<Reply<Name> | undefined>;
};
type Table<T> = Readonly<Record<string, T>>;

function schemasOf(table: Table<Resource | DataSource | Listing | Action>): Record<string, DeepPartial<Versioned>> {
  return Object.fromEntries(
    Object.entries(table).map(([name, entry]) => [
      name,
      { version: 'version' in entry ? entry.version : 0, body: wireBody(entry.schema) },
    ]),
  );
}

function parseStored(state: StoredState | undefined): unknown {
  if (!state?.json.length)
    throw new Error('The state is in the flat format of Terraform 0.11, which is not supported.');
  return parseJsonExactly(Buffer.from(state.json).toString());
}

function upgrade(resource: Resource, stored: unknown, version: number): ObjectValue | null {
  if (version > resource.version) {
    throw new Error(
      `The state was written by a newer release of this provider (schema version ${version}; this release reads up to ` +
        `${resource.version}). Install that release or a later one.`,
    );
  }
  const migrated = version < resource.version && resource.upgrade ? resource.upgrade(stored, version) : stored;
  return decodeJson(migrated, resource.schema);
}

/** Another provider's private state may be anything. */
function unpackForeignPrivate(bytes: Uint8Array): unknown {
  try {
    return unpackPrivate(bytes);
  } catch {
    return undefined;
  }
}

function isSame(a: Packed | undefined, b: Packed | undefined): boolean {
  return a !== undefined && b !== undefined && Buffer.compare(a.msgpack, b.msgpack) === 0;
}

type PackedInstance = ReturnType<Exchange['packInstance']> & { identity: ReturnType<typeof packIdentity> };

function packInstance(resource: Resource, exchange: Exchange, instance: Instance | null): PackedInstance {
  return { ...exchange.packInstance(instance), identity: packIdentity(resource, instance?.state) };
}

function handlersFor(provider: Provider, stop: AbortController): Handlers {
  const catalog = new Catalog(provider);
  const exchangeFor = (schema: Block): Exchange => new Exchange(stop.signal, schema);

  /** Looks the type up and runs `work` on it. */
  async function on<Kind extends keyof Entries, Result extends object>(
    kind: Kind,
    { typeName }: { readonly typeName: string },
    verb: string,
    work: (entry: Entries[Kind], exchange: Exchange) => Result | Promise<Result>,
  ): Promise<Partial<Result> & { problems: Problems }> {
    const entry = await catalog.find(kind, typeName);
    const exchange = exchangeFor(entry?.schema ?? { attributes: {} });
    return exchange.answer(`${verb} ${typeName}`, () => {
      if (!entry)
        throw new Error(`This provider has no such type. It has: ${Object.keys(catalog.loaded[kind]).join(', ')}.`);
      return work(entry, exchange);
    });
  }

  function onProvider(verb: string, work: (exchange: Exchange) => unknown): Promise<{ problems: Problems }> {
    const exchange = exchangeFor(provider.schema);
    return exchange.answer(`${verb} the provider`, async () => {
      await work(exchange);
      return {};
    });
  }

  const checkAction =
    (step: 'validate' | 'plan'): Handlers['planAction'] =>
    (request) =>
      on('actions', request, step, (action, exchange) => {
        const config = exchange.unpack(request.config) ?? {};
        action.validate(config, exchange);
        if (step === 'plan') action.plan?.(config, exchange);
        return {};
      });

  return {
    getProviderSchema: async () => {
      const { resources, dataSources, listings, actions } = await catalog.whole();
      return {
        provider: { body: wireBody(provider.schema) },
        resources: schemasOf(resources),
        dataSources: schemasOf(dataSources),
        listings: schemasOf(listings),
        actions: Object.fromEntries(Object.entries(schemasOf(actions)).map(([name, schema]) => [name, { schema }])),
        offers: { planDestroy: true, getProviderSchemaOptional: true, moveResourceState: true },
      };
    },

    validateProviderConfig: (request) =>
      onProvider('validate', (exchange) => provider.validate(exchange.unpack(request.config) ?? {}, exchange)),

    configureProvider: (request) =>
      onProvider('configure', (exchange) => provider.configure(exchange.unpack(request.config) ?? {}, exchange)),

    validateResourceConfig: (request) =>
      on('resources', request, 'validate', (resource, exchange) => {
        const config = exchange.unpack(request.config) ?? {};
        try {
          resource.validate(config, exchange);
        } finally {
          // Where the resource has objected too, its advice is the more specific.
          const traps = findConfigTraps(config, resource.schema, request.accepts?.writeOnlyAttributes ?? false);
          for (const trap of traps) if (!exchange.hasError(trap.path)) exchange.report(trap);
        }
        return {};
      }),

    validateDataResourceConfig: (request) =>
      on('dataSources', request, 'validate', (source, exchange) => {
        source.validate?.(exchange.unpack(request.config) ?? {}, exchange);
        return {};
      }),

    upgradeResourceState: (request) =>
      on('resources', request, 'load the state of', (resource, exchange) => ({
        state: exchange.pack(upgrade(resource, parseStored(request.state), request.version)),
      })),

    readResource: (request) =>
      on('resources', request, 'read', async (resource, exchange) => {
        const state = exchange.unpack(request.state);
        const privateState = unpackPrivate(request.privateState);
        return packInstance(resource, exchange, state && (await resource.read({ state, privateState }, exchange)));
      }),

    planResourceChange: (request) =>
      on('resources', request, 'plan', async (resource, exchange) => {
        const prior = exchange.unpack(request.prior);
        const plan = await resource.plan(
          {
            prior,
            proposed: isSame(request.prior, request.next) ? prior : exchange.unpack(request.next),
            config: exchange.unpack(request.config),
            privateState: unpackPrivate(request.privateState),
          },
          exchange,
        );
        return {
          planned: prior && plan.planned === prior ? request.prior : exchange.pack(plan.planned),
          requiresReplace: plan.requiresReplace?.map((path) => wirePath(path, resource.schema)),
          privateState: packPrivate(plan.privateState),
          identity: packIdentity(resource, plan.planned),
        };
      }),

    applyResourceChange: (request) =>
      on('resources', request, 'apply the change to', async (resource, exchange) => {
        const change = {
          prior: exchange.unpack(request.prior),
          planned: exchange.unpack(request.next),
          config: exchange.unpack(request.config),
          privateState: unpackPrivate(request.privateState),
        };
        return packInstance(resource, exchange, await resource.apply(change, exchange));
      }),

    importResourceState: (request) =>
      on('resources', request, 'import', async (resource, exchange) => {
        if (!resource.import) throw new Error('This resource type cannot be imported.');
        const identity =
          resource.identity && decode(request.identity?.values?.msgpack, identityBlock(resource.identity));
        const instance = await ((identity && resource.identity?.import(identity, exchange)) ??
          resource.import(request.id, exchange));
        return { imported: [{ typeName: request.typeName, ...packInstance(resource, exchange, instance) }] };
      }),

    moveResourceState: (request) =>
      on('resources', request, `move ${request.sourceType} to`, async (resource, exchange) => {
        if (!resource.move)
          throw new Error('This resource type takes no state from other types. Import the object instead.');
        const source = {
          sourceType: request.sourceType,
          sourceVersion: request.sourceVersion,
          sourceState: parseStored(request.sourceState),
          sourcePrivateState: unpackForeignPrivate(request.sourcePrivateState),
        };
        return packInstance(resource, exchange, await resource.move(source, exchange));
      }),

    readDataSource: (request) =>
      on('dataSources', request, 'read', async (source, exchange) => ({
        state: exchange.pack(await source.read(exchange.unpack(request.config) ?? {}, exchange)),
      })),

    getResourceIdentitySchemas: async () => ({ resources: wireIdentities((await catalog.whole()).resources) }),

    upgradeResourceIdentity: (request) =>
      on('resources', request, 'load the identity of', (resource) => ({
        identity: packIdentity(resource, decodeJson(parseStored(request.state), resource.schema)),
      })),

    validateListResourceConfig: (request) =>
      on('listings', request, 'validate the list of', (listing, exchange) => {
        listing.validate?.(exchange.unpack(request.config) ?? {}, exchange);
        return {};
      }),

    listResource: async (request, send) => {
      const { found = [], problems } = await on('listings', request, 'list', async (listing, exchange) => {
        const { resource } = listing;
        const results = await listing.list(exchange.unpack(request.config) ?? {}, request.limit, exchange);
        const events = results.map(({ label, state }) => ({
          label,
          identity: packIdentity(resource, state),
          state: request.withState ? exchangeFor(resource.schema).pack(state) : undefined,
        }));
        return { found: events };
      });
      // These go first, since the CLI stops reading at its limit.
      if (problems.length > 0) send({ problems });
      for (const event of found) send(event);
      return undefined;
    },

    validateActionConfig: checkAction('validate'),
    planAction: checkAction('plan'),

    invokeAction: async (request, send) => {
      const { problems } = await on('actions', request, 'invoke', async (action, exchange) => {
        const progress = (text: string): void => send({ event: { $case: 'progress', value: { text } } });
        await action.invoke(exchange.unpack(request.config) ?? {}, exchange, progress);
        return {};
      });
      return { event: { $case: 'completed', value: { problems } } };
    },

    stopProvider: async () => {
      stop.abort(new Error('The operation was interrupted.'));
      return {};
    },
  };
}

function pathOf({ name }: { readonly name: string }): string {
  return `/${Service.fullName}/${name}`;
}

/** The service's methods by gRPC path. `StopProvider` aborts `stop`, whose signal every call carries. */
export function providerMethods(provider: Provider, stop: AbortController): Map<string, Method> {
  const handlers = handlersFor(provider, stop);
  const bind = (name: keyof Rpcs): [string, Method] => {
    const method = Service.methods[name];
    const output = method.responseType as MessageFns<object>;
    const handler = handlers[name] as (request: unknown, send: (event: object) => void) => Promise<object | undefined>;
    const serialise = (reply: object): Uint8Array => output.encode(output.fromPartial(reply)).finish();
    const answer: Method = async (bytes, send) => {
      const reply = await handler(method.requestType.decode(bytes), (event) => send(serialise(event)));
      return reply && serialise(reply);
    };
    return [pathOf(method), answer];
  };
  return new Map((Object.keys(Service.methods) as (keyof Rpcs)[]).map(bind));
}

/** The replies that depend on nothing but the code, in the form that `serve` takes. */
export async function fixedRepliesOf(provider: Provider): Promise<Record<string, string>> {
  const methods = providerMethods(provider, new AbortController());
  const { getProviderSchema, getResourceIdentitySchemas } = Service.methods;
  const entries = [getProviderSchema, getResourceIdentitySchemas].map(pathOf).map(async (path) => {
    const reply = await methods.get(path)?.(new Uint8Array(), () => {});
    return [path, Buffer.from(reply ?? []).toString('base64')];
  });
  return Object.fromEntries(await Promise.all(entries));
}
