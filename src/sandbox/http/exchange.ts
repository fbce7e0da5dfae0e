import type { IncomingMessage } from 'node:http';
import { unescape as percentDecode } from 'node:querystring';
import { Caller } from '../access/caller.ts';
import { type ApiRequest, dispatch, findRoute } from '../api/dispatch.ts';
import { Annotated } from '../api/route.ts';
import type { Cluster } from '../cluster.ts';
import { ApiError, describe, TransportError } from '../errors.ts';
import type { Fault, LoggedRequest } from '../types.ts';
import { authenticate } from './authenticate.ts';
import { parseForm, readBody } from './body.ts';

export interface Reply {
  /** 0 drops the connection. */
  status: number;
  reason: string;
  body: string;
  json: boolean;
}

const PREFIX = '/api2/json';
const PROXY_LIMIT_MS = 30_000;
const REFUSAL_SECONDS = 3;
const PROXY_REASONS: Record<number, string> = { 595: 'Connection refused', 596: 'Connection timed out' };

/** Reads a request, logs it, and answers it. */
export async function exchange(
  cluster: Cluster,
  incoming: IncomingMessage,
  log: (request: LoggedRequest) => void,
): Promise<Reply> {
  const [, target = '', query = ''] = /^([^?]*)\??(.*)$/.exec(incoming.url ?? '') ?? [];
  const inApi = target.startsWith(`${PREFIX}/`);
  const path = percentDecode(inApi ? target.slice(PREFIX.length) : target);
  const entry: LoggedRequest = { method: incoming.method ?? 'GET', path, params: parseForm(query) };
  let reply: Reply;
  try {
    const { file } = await readBody(incoming, path, cluster.release.maxBodyBytes)
      .then((body) => {
        entry.params = { ...entry.params, ...body.params };
        return body;
      })
      .finally(() => log(entry));
    await cluster.time.sleep(cluster.tuning.latencyMs);
    if (!inApi) throw new TransportError(501, `no such file '${path}'`, `no such file '${path}'`);
    const caller = findRoute(entry.method, path)?.anonymous
      ? new Caller(cluster.access, '')
      : authenticate(cluster.access, entry.method, incoming.headers);
    const data = await withFaults(cluster, caller, { ...entry, file });
    reply = {
      status: 200,
      reason: 'OK',
      json: true,
      body: JSON.stringify(data instanceof Annotated ? { ...data.notes, data: data.data } : { data }),
    };
  } catch (error) {
    const known = error instanceof ApiError ? error : new ApiError(500, describe(error));
    // The proxy itself checks the right to upload, and answers without a body.
    const isBare = known.status === 403 && path.endsWith('/upload');
    reply = failure(cluster, isBare ? new TransportError(403, known.message) : known);
  }
  if (reply.status === 401) await cluster.time.wait(REFUSAL_SECONDS);
  entry.status = reply.status;
  return reply;
}

function failure({ release }: Cluster, error: ApiError): Reply {
  const { status, message, errors } = error;
  if (error instanceof TransportError) return { status, reason: message, json: false, body: error.body };
  const body = { data: null, message: release.messageInBody ? `${message}\n` : undefined, errors };
  return { status, reason: message.split('\n')[0] ?? '', json: true, body: JSON.stringify(body) };
}

function injected({ status, message }: Fault): ApiError {
  if (status === 'reset') return new TransportError(0, 'reset');
  const reason = message ?? PROXY_REASONS[status] ?? 'injected fault';
  return status > 500 ? new TransportError(status, reason) : new ApiError(status, reason);
}

async function withFaults(cluster: Cluster, caller: Caller, request: ApiRequest): Promise<unknown> {
  const fault = cluster.faults.take(
    ({ method = request.method, path }) =>
      method === request.method && (typeof path === 'string' ? path === request.path : request.path.search(path) >= 0),
  );
  if (fault && fault.when !== 'after') throw injected(fault);
  const answer = withinProxyLimit(cluster, dispatch(cluster, caller, request));
  if (!fault) return answer;
  await Promise.allSettled([answer]);
  throw injected(fault);
}

/** The proxy gives up after 30 s, and the work goes on without it. */
function withinProxyLimit(cluster: Cluster, work: Promise<unknown>): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const cancel = cluster.time.after(PROXY_LIMIT_MS, () => reject(new TransportError(596, 'Connection timed out')));
    work.then(resolve, reject).finally(cancel);
  });
}
