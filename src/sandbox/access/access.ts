import { createHmac, randomBytes, randomUUID } from 'node:crypto';
import { fail, forbid } from '../errors.ts';
import type { Release } from '../release.ts';
import type { Settings } from '../settings.ts';
import type { Time } from '../time.ts';
import type { Tuning } from '../types.ts';
import { Caller, userOf } from './caller.ts';
import { builtInRoles } from './roles.ts';

export interface AclEntry {
  path: string;
  /** A user, a token, or `@` and a group. */
  holder: string;
  role: string;
  propagate: boolean;
}

export interface User {
  password?: string | undefined;
  groups: string[];
  settings: Settings;
}

export function newUser(password?: string): User {
  return { password, groups: [], settings: { enable: 1, expire: 0 } };
}

export interface Pool {
  comment?: string;
  vms: Set<number>;
  storages: Set<string>;
}

/** Privileges by name, each with whether it propagates. */
type Privileges = Map<string, boolean>;

interface Surroundings {
  readonly release: Release;
  readonly time: Time;
  readonly tuning: Tuning;
}

/** Users, tokens, tickets, roles, pools and the ACL. */
export class Access {
  readonly users = new Map<string, User>([['root@pam', newUser(randomUUID())]]);
  readonly groups = new Map<string, Settings>();
  readonly tokens = new Map<string, { secret: string; settings: Settings }>();
  readonly customRoles = new Map<string, string[]>();
  readonly pools = new Map<string, Pool>();
  readonly root = new Caller(this, 'root@pam');
  acl: AclEntry[] = [];
  readonly #cluster: Surroundings;
  readonly #granted = new Map<string, Privileges>();
  #ticketKey = randomBytes(32);

  constructor(cluster: Surroundings) {
    this.#cluster = cluster;
  }

  roles(): Map<string, string[]> {
    return new Map([...builtInRoles(this.#cluster.release.major), ...this.customRoles]);
  }

  /** Returns the token as clients write it, `user!name=secret`. */
  addToken(id: string, separated: boolean, settings: Settings = {}): string {
    if (!this.users.has(userOf(id))) fail(`no such user ('${userOf(id)}')`);
    const secret = randomUUID();
    this.tokens.set(id, { secret, settings: { expire: 0, ...settings, privsep: Number(separated) } });
    return `${id}=${secret}`;
  }

  grant(entry: AclEntry): void {
    this.revoke(entry);
    this.acl.push(entry);
  }

  revoke({ path, holder, role }: Omit<AclEntry, 'propagate'>): void {
    this.acl = this.acl.filter((entry) => entry.path !== path || entry.holder !== holder || entry.role !== role);
  }

  /** Without `privileges`, deletes the role. */
  setRole(id: string, privileges?: string[]): void {
    if (privileges) this.customRoles.set(id, [...new Set(privileges)]);
    else this.customRoles.delete(id);
    this.acl = this.acl.filter(({ role }) => privileges || role !== id);
    this.#granted.clear();
  }

  /** Takes away what a user, token or group was granted, and what was granted on a path. */
  forget(name: string): void {
    this.acl = this.acl.filter(({ holder, path }) => holder !== name && path !== name);
  }

  isActive(user: string): boolean {
    const settings = this.users.get(user)?.settings;
    return settings?.enable === 1 && this.#isCurrent(settings);
  }

  #isCurrent({ expire }: Settings): boolean {
    return !expire || Number(expire) > this.#cluster.time.epoch();
  }

  forgetVm(vmid: number): void {
    this.forget(`/vms/${vmid}`);
    for (const pool of this.pools.values()) pool.vms.delete(vmid);
  }

  /** Proxmox reports an unknown pool as a matter of permission. */
  pool(id: string): Pool {
    return this.pools.get(id) ?? forbid(`pool '${id}' does not exist`);
  }

  poolOf(vmid: number): string | undefined {
    for (const [id, pool] of this.pools) if (pool.vms.has(vmid)) return id;
    return undefined;
  }

  privileges(id: string, path: string): Privileges {
    const user = userOf(id);
    const ofUser = user === 'root@pam' ? this.#expand([['Administrator', true]]) : this.#direct(user, path);
    if (!this.tokens.get(id)?.settings.privsep) return ofUser;
    return new Map([...this.#direct(id, path)].filter(([privilege]) => ofUser.has(privilege)));
  }

  byToken(value: string): Caller | undefined {
    const [, id = '', secret] = /^(.*)=(.*)$/.exec(value) ?? [];
    const token = this.tokens.get(id);
    const isValid = token && token.secret === secret && this.#isCurrent(token.settings) && this.isActive(userOf(id));
    return isValid ? new Caller(this, id) : undefined;
  }

  byTicket(ticket: string): Caller | undefined {
    const [, text = '', user = '', issued = '', signature] = /^(PVE:(.+):([0-9A-F]+))::(.+)$/.exec(ticket) ?? [];
    const age = this.#cluster.time.now() - Number.parseInt(issued, 16);
    const valid = signature === this.#sign(text) && age < this.#cluster.tuning.ticketLifetimeMs;
    return valid && this.isActive(user) ? new Caller(this, user) : undefined;
  }

  issueTicket(user: string): string {
    const text = `PVE:${user}:${Math.floor(this.#cluster.time.now()).toString(16).toUpperCase()}`;
    return `${text}::${this.#sign(text)}`;
  }

  csrfToken(user: string): string {
    return `00000000:${this.#sign(user)}`;
  }

  expireTickets(): void {
    this.#ticketKey = randomBytes(32);
  }

  #sign(text: string): string {
    return createHmac('sha512', this.#ticketKey).update(text).digest('base64');
  }

  /** From the ACL alone: the deepest path with an entry replaces those above it, and a pool adds to its members. */
  #direct(holder: string, path: string): Privileges {
    const own = this.#rolesAt(holder, path);
    const [, kind, member = ''] = path.split('/');
    const viaPools = [...this.pools]
      .filter(([, pool]) => (kind === 'vms' ? pool.vms.has(+member) : kind === 'storage' && pool.storages.has(member)))
      .flatMap(([id]) => this.#rolesAt(holder, `/pool/${id}`));
    return this.#expand([...own, ...viaPools.map(([role]): [string, boolean] => [role, false])]);
  }

  #rolesAt(holder: string, path: string): [string, boolean][] {
    const groups = this.users.get(holder)?.groups.map((group) => `@${group}`) ?? [];
    const applying = this.acl.filter(
      (entry) =>
        (entry.holder === holder || groups.includes(entry.holder)) &&
        (entry.path === path || (entry.propagate && (entry.path === '/' || path.startsWith(`${entry.path}/`)))),
    );
    const depth = Math.max(...applying.map((entry) => entry.path.length));
    const deepest = applying.filter((entry) => entry.path.length === depth);
    const own = deepest.filter((entry) => entry.holder === holder);
    return (own.length > 0 ? own : deepest).map((entry) => [entry.role, entry.propagate]);
  }

  /** Cached, since listing the cluster asks once for every VM. */
  #expand(roles: [string, boolean][]): Privileges {
    const key = `${this.#cluster.release.major} ${roles}`;
    let privileges = this.#granted.get(key);
    if (privileges) return privileges;
    privileges = new Map();
    if (!roles.some(([role]) => role === 'NoAccess')) {
      const known = this.roles();
      for (const [role, propagate] of roles) {
        for (const name of known.get(role) ?? []) privileges.set(name, propagate || privileges.get(name) === true);
      }
    }
    this.#granted.set(key, privileges);
    return privileges;
  }
}
