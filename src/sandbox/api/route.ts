import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import * as formats from '../schema/formats.ts';
import { asText, required, type Specs, text } from '../schema/spec.ts';
import type { Settings } from '../settings.ts';
import type { ReceivedFile } from '../storage/receive.ts';

/** A request's parameters, after validation. */
export class Params {
  readonly #values: Record<string, unknown>;
  /** What came with a multipart upload. */
  readonly file: ReceivedFile | undefined;

  constructor(values: Record<string, unknown>, file: ReceivedFile | undefined) {
    this.#values = values;
    this.file = file;
  }

  get vmid(): number {
    return Number(this.#values.vmid);
  }

  optional(name: string): string | undefined {
    return this.#values[name] == null ? undefined : asText(this.#values[name]);
  }

  /** For required parameters. */
  text(name: string): string {
    return this.optional(name) ?? '';
  }

  number(name: string): number | undefined {
    return this.#values[name] == null ? undefined : Number(this.#values[name]);
  }

  flag(name: string, unset = false): boolean {
    return this.#values[name] == null ? unset : this.optional(name) === '1';
  }

  array(name: string): string[] {
    return [this.#values[name] ?? []].flat().map(asText);
  }

  /** Those of the given parameters that the table describes. */
  among(specs: Specs): Record<string, string> {
    const names = Object.keys(this.#values).filter((name) => name in specs);
    return Object.fromEntries(
      names.map((name) => [
        name,
        this.optional(name) ?? fail(`unable to parse value of '${name}' - got undefined value`),
      ]),
    );
  }

  /** As `among`, with numbers and booleans as numbers. */
  typed(specs: Specs): Settings {
    const entries = Object.entries(this.among(specs));
    const isNumber = (name: string): boolean => !/string|array/.test(specs[name]?.type ?? '');
    return Object.fromEntries(
      entries.map(([name, value]) => [
        name,
        specs[name]?.type === 'array' ? this.array(name) : isNumber(name) ? Number(value) : value,
      ]),
    );
  }
}

/** An answer with more in its body than `data`. */
export class Annotated {
  constructor(
    readonly data: unknown,
    readonly notes: Record<string, unknown>,
  ) {}
}

/** A page of a longer list. */
export class Page extends Annotated {
  constructor(all: unknown[], start: number, limit: number) {
    super(all.slice(start, limit > 0 ? start + limit : undefined), { total: all.length });
  }
}

export interface RouteOptions {
  params?: Specs;
  /** An ACL path, in which `{name}` stands for a parameter, and privileges of which any one will do. */
  need?: [string, ...string[]];
  /** Runs on the node that the client is connected to, though its path names a node. */
  unproxied?: boolean;
  anonymous?: boolean;
}

export type Handler = (job: Job, params: Params) => unknown;

export interface Route extends RouteOptions {
  /** As in Proxmox's schema: `GET /nodes/{node}/qemu`. */
  name: string;
  params: Specs;
  pattern: RegExp;
  handle: Handler;
}

const PATH_PARAMS: Specs = {
  node: formats.nodeName,
  vmid: formats.vmId,
  storage: formats.storageId,
  snapname: formats.snapshotName,
  poolid: formats.poolId,
  userid: formats.userId,
};

export function route(name: string, options: RouteOptions, handle: Handler): Route {
  const params = { ...options.params };
  const source = name.replace(/\{(\w+)\}/g, (_, param: string) => {
    params[param] = required(params[param] ?? PATH_PARAMS[param] ?? text);
    // These have slashes of their own.
    return `(?<${param}>${param === 'volume' || param === 'cidr' ? '.+?' : '[^/]+'})`;
  });
  return { ...options, name, params, pattern: new RegExp(`^${source}/?$`), handle };
}

/** An endpoint below one VM, which needs any one of the privileges on it. */
export function vmRoute(name: string, privileges: string, params: Specs, handle: Handler): Route {
  const [method, path = ''] = name.split(' ');
  const need: RouteOptions['need'] = ['/vms/{vmid}', ...privileges.split(' ')];
  return route(`${method} /nodes/{node}/qemu/{vmid}${path}`, { params, need }, handle);
}

/** An endpoint below one container, which needs any one of the privileges on it. */
export function containerRoute(name: string, privileges: string, params: Specs, handle: Handler): Route {
  const [method, path = ''] = name.split(' ');
  return route(
    `${method} /nodes/{node}/lxc/{vmid}${path}`,
    { params, need: ['/vms/{vmid}', ...privileges.split(' ')] },
    handle,
  );
}
