// Single requests to the API. Tasks, locks and lost replies are in `perform.ts`.

import { setMaxListeners } from 'node:events';
import type { Params } from '../../remote.ts';
import { HttpsClient, type HttpsReply, type HttpsRequest, type StreamedBody } from '../../shared/https.ts';
import { type Row, rowOf, textOf } from '../../shared/rows.ts';
import { retry, unlessAborted } from '../../shared/waiting.ts';
import { ApiError, adviceFor, hasStatus, isUnreachable, neverArrived } from './errors.ts';
import { type Headers, Login } from './login.ts';
import type { Connection } from './settings.ts';
import { WriteTurns } from './turns.ts';

const ATTEMPTS = 5;

export interface Request {
  readonly method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  readonly path: string;
  readonly params?: Params;
  /** A body in place of `params`, made anew for each attempt. */
  readonly upload?: () => { readonly type: string; readonly body: StreamedBody };
  readonly timeoutMs?: number;
  /** The answer is the reply's whole body, not only its `data`. */
  readonly isWhole?: boolean;
}

/** A path whose interpolated parts stay single segments, whatever they hold. */
export function path(literals: TemplateStringsArray, ...parts: readonly string[]): string {
  return String.raw({ raw: literals }, ...parts.map(encodeURIComponent));
}

export class Api {
  /** Counts up as each write starts and ends, so that a shared reading can tell that it may be out of date. */
  writes = 0;
  readonly turns = new WriteTurns();
  /** The tasks that this process has waited for. */
  readonly knownTasks = new Set<string>();
  readonly user: string;
  private readonly https: HttpsClient;
  private readonly login: Login;
  private readonly closing = new AbortController();
  private clockOffsetMs = 0;
  private readonly writesBySubject = new Map<string, number>();

  constructor(
    private readonly connection: Connection,
    readonly log: (message: string) => void,
  ) {
    this.user = connection.credentials.user;
    this.https = new HttpsClient(connection.url, connection.trust);
    setMaxListeners(0, this.lifetime);
    this.login = new Login(connection.credentials, async (params) => {
      const request: Request = { method: 'POST', path: '/access/ticket', params };
      return rowOf(await retrying(isUnreachable, this.lifetime, () => this.exchange(request, {}, this.lifetime)));
    });
  }

  /** For requests that several operations share, so that none of them may cancel. */
  get lifetime(): AbortSignal {
    return this.closing.signal;
  }

  /** Call as a write starts, and as it ends. */
  noteWrite(path: string): void {
    const subject = /^\/nodes\/[^/]+\/(?:qemu|lxc|storage)\/([^/]+)/.exec(path)?.[1];
    // A clone leaves its source as it is, and a new disk the others on its storage.
    if (subject && !/\/(clone|content)$/.test(path)) this.writesBySubject.set(subject, this.writesTo(subject) + 1);
    this.writes++;
  }

  /** As `writes`, for the guest with this id or the storage of this name. */
  writesTo(subject: string): number {
    return this.writesBySubject.get(subject) ?? 0;
  }

  /** The server's clock in seconds, up to one second slow. */
  serverTime(): number {
    return Math.floor((Date.now() + this.clockOffsetMs) / 1000);
  }

  get(path: string, params: Params, signal: AbortSignal): Promise<unknown> {
    return retrying(isUnreachable, signal, () => this.once({ method: 'GET', path, params }, signal));
  }

  /** Reaches the node once at most. */
  send(request: Request, signal: AbortSignal): Promise<unknown> {
    return retrying(neverArrived, signal, () => this.once(request, signal));
  }

  async once(request: Request, signal: AbortSignal): Promise<unknown> {
    const headers = await unlessAborted(this.login.headers(), signal);
    try {
      return await this.exchange(request, headers, signal);
    } catch (error) {
      if (!hasStatus(error, 401) || !this.login.discard(headers)) throw error;
      return this.exchange(request, await unlessAborted(this.login.headers(), signal), signal);
    }
  }

  /** The endpoint is this machine's own, or a tunnel's. */
  get isOnThisMachine(): boolean {
    return /^(localhost|127\.|\[::1\])/.test(this.connection.url.hostname);
  }

  /** What Proxmox asks of anyone but root who changes a password. */
  get ownPassword(): string | undefined {
    const { credentials } = this.connection;
    return credentials.kind === 'password' && credentials.user !== 'root@pam' ? credentials.password : undefined;
  }

  close(): void {
    this.closing.abort();
    this.https.close();
  }

  private async exchange(request: Request, identity: Headers, signal: AbortSignal): Promise<unknown> {
    const { method, timeoutMs } = request;
    const { query, type, body } = encode(request);
    const reply = await this.https.request({
      method,
      path: `${this.connection.url.pathname}${request.path}${query}`,
      headers: { ...this.connection.headers, ...identity, ...(type ? { 'content-type': type } : {}) },
      body,
      signal,
      timeoutMs,
    });
    this.clockOffsetMs = Date.parse(reply.headers.get('date')?.[0] ?? '') - Date.now() || this.clockOffsetMs;
    // Parameters can hold secrets, so neither the log nor an error shows them.
    const subject = `${method} ${decodeURIComponent(request.path)}`;
    if (method !== 'GET' || reply.status !== 200) this.log(`${subject}: ${reply.status}`);
    const answer = bodyOf(reply, subject);
    return request.isWhole ? answer : answer.data;
  }
}

function retrying<T>(isPassing: (error: unknown) => boolean, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  return retry(work, { signal, when: (error, attempt) => isPassing(error) && attempt < ATTEMPTS });
}

function encode({ method, params = {}, upload }: Request): {
  query: string;
  type?: string;
  body?: HttpsRequest['body'];
} {
  if (upload) return { query: '', ...upload() };
  const form = Object.entries(params)
    .flatMap(([name, values]) =>
      [values ?? []].flat().map((value) => `${encodeURIComponent(name)}=${encodeURIComponent(textOf(value))}`),
    )
    .join('&');
  // Proxmox refuses a DELETE that has a body.
  if (method === 'GET' || method === 'DELETE') return { query: form && `?${form}` };
  return { query: '', type: 'application/x-www-form-urlencoded', body: form };
}

function parseJson(body: Buffer): Row | undefined {
  try {
    return rowOf(JSON.parse(body.toString()));
  } catch {
    return undefined;
  }
}

function bodyOf({ status, reason, body }: HttpsReply, subject: string): Row {
  const reply = parseJson(body);
  if (status === 200 && reply && 'data' in reply) return reply;
  if (status < 400) {
    throw new Error(`The reply to ${subject} (status ${status}) is not from the API of Proxmox VE. Check endpoint.`);
  }
  // Older releases put the text only in the status line.
  const fields = Object.entries(rowOf(reply?.errors)).map(([name, problem]) => `${name}: ${textOf(problem)}`);
  const detail = [textOf(reply?.message) || reason || `status ${status}`, ...fields]
    .join(' ')
    .replace(/\s+/g, ' ')
    .trim();
  throw new ApiError(status, detail, subject, adviceFor(status, detail));
}
