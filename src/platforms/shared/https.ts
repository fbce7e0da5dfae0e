/** Kept-alive HTTPS to one server, for the drivers whose platforms speak it. */
import type { Writable } from 'node:stream';
import { type Connection, Connections, type Listener } from './connections.ts';
import { inChunkedCoding, type Reply, ReplyReader, requestHead } from './http1.ts';
import { describe, HttpsError, type HttpsFailure } from './https-error.ts';
import type { Trust } from './trust.ts';

export type { Trust } from './trust.ts';

const DEFAULT_TIMEOUT_MS = 60_000;
const DEFAULT_MAX_REPLY_BYTES = 64 * 1024 * 1024;

export interface StreamedBody {
  readonly chunks: AsyncIterable<Uint8Array>;
  /** Sent as Content-Length, and checked. Without it the body is sent in chunked encoding. */
  readonly length?: number;
}

export interface HttpsRequest {
  readonly method: string;
  /** Path and query, already percent-encoded. */
  readonly path: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | Uint8Array | StreamedBody;
  readonly signal?: AbortSignal;
  /** Limits the whole exchange; while a body is streamed, the time without progress. */
  readonly timeoutMs?: number;
  readonly maxReplyBytes?: number;
}

export type HttpsReply = Reply;

export class HttpsClient {
  readonly #authority: string;
  readonly #connections: Connections;

  /** Throws if the trust settings are malformed. Nothing connects until the first request. */
  constructor(origin: URL, trust: Trust) {
    this.#authority = origin.host;
    this.#connections = new Connections(origin, trust);
  }

  /** Sends a request and reads its whole reply. */
  request(options: HttpsRequest): Promise<HttpsReply> {
    const { method, body, signal, timeoutMs = DEFAULT_TIMEOUT_MS, maxReplyBytes = DEFAULT_MAX_REPLY_BYTES } = options;
    const connections = this.#connections;
    const { address } = connections;
    const cancelled = `The request to ${address} was cancelled.`;
    if (signal?.aborted) return Promise.reject(new HttpsError(cancelled, 'aborted', false, signal.reason));

    return new Promise((resolve, reject) => {
      const headers = { host: this.#authority, connection: 'keep-alive', ...options.headers, ...framingOf(options) };
      const head = Buffer.from(requestHead(method, options.path, headers), 'latin1');
      const reader = new ReplyReader(method);
      let connection: Connection | undefined;
      let [isSent, isOver] = [false, false];

      const finish = (outcome: HttpsReply | Error): void => {
        if (isOver) return;
        isOver = true;
        clearTimeout(timer);
        signal?.removeEventListener('abort', onAbort);
        const hasFailed = outcome instanceof Error;
        // A server may answer before it has read the whole request; that connection cannot be used again.
        const isFit = isSent && connection?.socket.writableLength === 0 && reader.isReusable;
        if (connection && !hasFailed && isFit) connections.keep(connection, idleMsAfter(outcome));
        else connection?.socket.destroy();
        if (hasFailed) reject(outcome);
        else resolve(outcome);
      };
      const fail = (message: string, failure: HttpsFailure, cause?: unknown): void =>
        finish(new HttpsError(message, failure, connection !== undefined, cause));
      const broken = (cause: unknown): void =>
        fail(`The connection to ${address} broke: ${describe(cause)}.`, 'broken', cause);
      const onAbort = (): void => fail(cancelled, 'aborted', signal?.reason);
      const timer = setTimeout(() => fail(`${address} did not answer in ${timeoutMs / 1000} s.`, 'timeout'), timeoutMs);
      signal?.addEventListener('abort', onAbort);

      const listener: Listener = {
        onData(bytes) {
          try {
            const reply = reader.read(bytes);
            if (reader.length > maxReplyBytes) fail(`${address} sent over ${maxReplyBytes} bytes.`, 'too-large');
            else if (reply) finish(reply);
          } catch (cause) {
            broken(cause);
          }
        },
        onEnd(error) {
          const reply = error ? undefined : reader.end();
          if (reply) finish(reply);
          else broken(error ?? 'it was closed before the reply was complete');
        },
      };
      const send = (free: Connection): void => {
        if (isOver) return void connections.keep(free);
        connection = free;
        connection.listener = listener;
        if (typeof body !== 'object' || body instanceof Uint8Array) {
          free.socket.write(body ? Buffer.concat([head, typeof body === 'string' ? Buffer.from(body) : body]) : head);
          isSent = true;
          return;
        }
        free.socket.write(head);
        upload(free.socket, body, () => timer.refresh()).then(
          () => {
            isSent = true;
          },
          (cause) => fail(`The upload to ${address} failed: ${describe(cause)}.`, 'body', cause),
        );
      };
      const idle = connections.takeIdle();
      if (idle) send(idle);
      else connections.open().then(send, finish);
    });
  }

  close(): void {
    this.#connections.close();
  }
}

function framingOf({ method, body }: HttpsRequest): Record<string, string> {
  if (body === undefined) return ['GET', 'HEAD', 'DELETE'].includes(method) ? {} : { 'content-length': '0' };
  const length = typeof body === 'string' ? Buffer.byteLength(body) : body.length;
  return length === undefined ? { 'transfer-encoding': 'chunked' } : { 'content-length': `${length}` };
}

/** A server may say how long it keeps a connection. */
function idleMsAfter({ headers }: HttpsReply): number | undefined {
  const seconds = /timeout=(\d+)/.exec(headers.get('keep-alive')?.[0] ?? '')?.[1];
  return seconds ? (Number(seconds) - 1) * 1000 : undefined;
}

/** Rejects if the source fails. A connection that breaks only ends it, since its listener hears of that. */
async function upload(socket: Writable, body: StreamedBody, onProgress: () => void): Promise<void> {
  const chunks = measured(body, onProgress);
  for await (const chunk of body.length === undefined ? inChunkedCoding(chunks) : chunks) {
    if (socket.writable && !socket.write(chunk)) await drained(socket);
    if (!socket.writable) return;
  }
}

function drained(socket: Writable): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      socket.off('drain', done).off('close', done);
      resolve();
    };
    socket.on('drain', done).on('close', done);
  });
}

async function* measured(body: StreamedBody, onProgress: () => void): AsyncGenerator<Uint8Array> {
  let sent = 0;
  for await (const chunk of body.chunks) {
    sent += chunk.length;
    if (sent > (body.length ?? sent)) break;
    onProgress();
    yield chunk;
  }
  if (sent !== (body.length ?? sent)) throw new Error(`its source is not the ${body.length} bytes that were announced`);
}
