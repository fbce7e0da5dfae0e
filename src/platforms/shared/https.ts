/** Kept-alive HTTPS to one server, for the drivers whose platforms speak it. */
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { Agent, request } from 'node:https';
import { isIP } from 'node:net';
import { type Duplex, Readable } from 'node:stream';
import { connect, type SecureContext, type TLSSocket } from 'node:tls';
import { certificateProblem, checkTrust, secureContextFor, type Trust } from './trust.ts';

export type { Trust } from './trust.ts';

const CONNECT_TIMEOUT_MS = 15_000;
const DEFAULT_TIMEOUT_MS = 60_000;
const DEFAULT_MAX_REPLY_BYTES = 64 * 1024 * 1024;
// Servers drop idle connections (Proxmox VE after 5 s). Closing ours first keeps requests out of that race.
const IDLE_MS = 3_000;

export type HttpsFailure = 'connect' | 'certificate' | 'timeout' | 'aborted' | 'broken' | 'too-large' | 'body';

/** A request that got no complete reply. A reply with an error status is not one of these. */
export class HttpsError extends Error {
  override readonly name = 'HttpsError';
  readonly failure: HttpsFailure;
  /** False only when no byte of the request was written, so that sending it again is safe whatever it does. */
  readonly maybeDelivered: boolean;

  constructor(message: string, failure: HttpsFailure, maybeDelivered: boolean, cause?: unknown) {
    super(message, { cause });
    this.failure = failure;
    this.maybeDelivered = maybeDelivered;
  }
}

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
  /** Limits the whole exchange; while a body is streamed in either direction, the time without progress. */
  readonly timeoutMs?: number;
  readonly maxReplyBytes?: number;
}

export interface HttpsReply<Body = Buffer> {
  readonly status: number;
  readonly reason: string;
  readonly headers: IncomingHttpHeaders;
  readonly body: Body;
}

export class HttpsClient {
  readonly #address: string;
  readonly #host: string;
  readonly #port: number;
  readonly #trust: Trust;
  readonly #agent = new Agent({ keepAlive: true, timeout: IDLE_MS, scheduling: 'lifo' });
  readonly #connecting = new Set<TLSSocket>();
  #context: SecureContext | undefined;

  /** Throws if the trust settings are malformed. Nothing connects until the first request. */
  constructor(origin: URL, trust: Trust) {
    this.#host = origin.hostname.replace(/^\[|\]$/g, '');
    this.#port = Number(origin.port || 443);
    this.#address = `${origin.hostname}:${this.#port}`;
    this.#trust = checkTrust(trust);
    // The agent gets a socket only once its certificate has passed, so no byte reaches an unverified server.
    Object.assign(this.#agent, {
      createConnection: (_options: unknown, done: (error: Error | null, socket?: Duplex) => void): void => {
        this.#connect().then((socket) => done(null, socket), done);
      },
    });
  }

  /** Sends a request and reads its whole reply. */
  async request(options: HttpsRequest): Promise<HttpsReply> {
    const reply = await this.#exchange({ maxReplyBytes: DEFAULT_MAX_REPLY_BYTES, ...options }, false);
    const chunks: Buffer[] = [];
    for await (const chunk of reply.body) chunks.push(chunk);
    return { ...reply, body: Buffer.concat(chunks) };
  }

  /** Sends a request and hands over its reply as it arrives. The caller must read the body, or abort. */
  stream(options: HttpsRequest): Promise<HttpsReply<AsyncIterable<Buffer>>> {
    return this.#exchange(options, true);
  }

  close(): void {
    for (const socket of this.#connecting) socket.destroy(new Error('the client was closed'));
    this.#agent.destroy();
  }

  #connect(): Promise<TLSSocket> {
    return new Promise((resolve, reject) => {
      this.#context ??= secureContextFor(this.#trust);
      const socket = connect({
        host: this.#host,
        port: this.#port,
        servername: isIP(this.#host) ? undefined : this.#host,
        secureContext: this.#context,
        // Judged below instead, where a refusal can show the certificate's fingerprint.
        rejectUnauthorized: false,
      });
      this.#connecting.add(socket);
      const timer = setTimeout(() => socket.destroy(new Error('no answer')), CONNECT_TIMEOUT_MS);
      const settle = (error?: HttpsError): void => {
        clearTimeout(timer);
        if (!this.#connecting.delete(socket)) return;
        if (!error) return void resolve(socket.setNoDelay(true));
        socket.destroy();
        reject(error);
      };
      socket.on('error', (cause) => {
        settle(new HttpsError(`Cannot connect to ${this.#address}: ${describe(cause)}.`, 'connect', false, cause));
      });
      socket.once('secureConnect', () => {
        const problem = certificateProblem(socket, this.#trust, this.#address);
        settle(problem === undefined ? undefined : new HttpsError(problem, 'certificate', false));
      });
    });
  }

  #exchange(options: HttpsRequest, streamedReply: boolean): Promise<HttpsReply<AsyncIterable<Buffer>>> {
    const { body, signal, timeoutMs = DEFAULT_TIMEOUT_MS, maxReplyBytes = Number.POSITIVE_INFINITY } = options;
    const address = this.#address;
    const cancelled = `The request to ${address} was cancelled.`;
    if (signal?.aborted) return Promise.reject(new HttpsError(cancelled, 'aborted', false, signal.reason));

    return new Promise((resolve, reject) => {
      const length = typeof body === 'string' ? Buffer.byteLength(body) : body?.length;
      const outgoing = request({
        agent: this.#agent,
        host: this.#host,
        port: this.#port,
        method: options.method,
        path: options.path,
        headers: { ...options.headers, ...(length === undefined ? {} : { 'content-length': length }) },
      });
      let delivered = false;
      let failed: HttpsError | undefined;

      const release = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', onAbort);
      };
      const fail = (message: string, failure: HttpsFailure, cause?: unknown): HttpsError => {
        failed ??= cause instanceof HttpsError ? cause : new HttpsError(message, failure, delivered, cause);
        release();
        outgoing.destroy();
        reject(failed);
        return failed;
      };
      const broken = (cause: unknown): HttpsError =>
        fail(`The connection to ${address} broke: ${describe(cause)}.`, 'broken', cause);
      const onAbort = (): void => void fail(cancelled, 'aborted', signal?.reason);
      const timer = setTimeout(() => fail(`${address} did not answer in ${timeoutMs / 1000} s.`, 'timeout'), timeoutMs);
      signal?.addEventListener('abort', onAbort);

      async function* receive(incoming: IncomingMessage): AsyncGenerator<Buffer> {
        let received = 0;
        try {
          for await (const chunk of incoming as AsyncIterable<Buffer>) {
            received += chunk.length;
            if (received > maxReplyBytes) throw fail(`${address} sent over ${maxReplyBytes} bytes.`, 'too-large');
            if (streamedReply) timer.refresh();
            yield chunk;
          }
          if (failed) throw failed;
        } catch (cause) {
          throw broken(cause);
        } finally {
          release();
          // A server may answer before it has read the whole request; that connection cannot be used again.
          if (!outgoing.writableEnded) outgoing.destroy();
        }
      }

      outgoing.on('error', broken);
      outgoing.once('response', (incoming) => {
        const { statusCode: status = 0, statusMessage: reason = '', headers } = incoming;
        resolve({ status, reason, headers, body: receive(incoming) });
      });
      outgoing.once('socket', () => {
        delivered = true;
        if (typeof body !== 'object' || body instanceof Uint8Array) return void outgoing.end(body);
        const source = Readable.from(
          measured(body, () => timer.refresh()),
          { objectMode: false },
        );
        source.on('error', (cause) => fail(`The upload to ${address} failed: ${describe(cause)}.`, 'body', cause));
        outgoing.once('close', () => source.destroy());
        source.pipe(outgoing);
      });
    });
  }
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

function describe(cause: unknown): string {
  // A name with several addresses fails with one error for each, and no message of its own.
  if (cause instanceof AggregateError) return cause.errors.map(describe).join('; ');
  return (cause instanceof Error ? cause.message : String(cause)).trim().replace(/\.$/, '');
}
