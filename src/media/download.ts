import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { HttpProxyAgent } from 'http-proxy-agent';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { getProxyForUrl } from 'proxy-from-env';
import { retry } from '../platforms/shared/waiting.ts';
import type { Watch } from './progress.ts';

const ATTEMPTS = 3;
const MAX_REDIRECTS = 10;
const STALL_MS = 60_000;
const TRANSIENT_CODES = new Set(['ECONNRESET', 'EPIPE', 'ETIMEDOUT', 'EAI_AGAIN']);
/** How a proxy says that it did not get through. */
const PROXY_FAILURES = new Set([407, 502, 503, 504]);

/** No way to the server; its refusal; or a fault in what it gave as a success. */
type Failure = 'unreachable' | 'refused' | 'content';

export interface DownloadOptions {
  readonly signal: AbortSignal;
  /** A redirect from https to http is safe only where a checksum vouches for the content. */
  readonly allowDowngrade: boolean;
  readonly stallMs?: number;
  /** Asks for a part of a file that is known to have `length` bytes. */
  readonly range?: { readonly start: number; readonly end: number; readonly length: number };
}

export interface Download {
  /** After redirects. */
  readonly url: URL;
  readonly length: number | undefined;
  /** Leaving the loop closes the connection. */
  readonly body: AsyncIterable<Buffer>;
}

export class DownloadError extends Error {
  constructor(
    url: URL,
    reason: string,
    readonly failure: Failure,
    /** Whether another attempt may succeed. */
    readonly transient = false,
  ) {
    super(`Cannot download ${displayUrl(url)}: ${reason}.`);
  }
}

/** Without the user, password and query, any of which may be a credential. */
export function displayUrl(url: URL): string {
  return `${url.protocol}//${url.host}${url.pathname}`;
}

export function parseUrl(text: string, base?: URL): URL {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  if (url?.protocol === 'http:' || url?.protocol === 'https:') return url;
  if (base) throw new DownloadError(base, 'it redirects to something other than an http or https URL', 'unreachable');
  throw new Error('The url must start with http:// or https://. For a local path, use file.');
}

export async function download(start: URL, options: DownloadOptions): Promise<Download> {
  let url = start;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const response = await get(url, options);
    const status = response.statusCode ?? 0;
    if (isAsAsked(response, options)) {
      const length = Number(response.headers['content-length']) || undefined;
      return { url, length, body: bodyOf(response, url, options) };
    }
    const failure = failureOf(response, url);
    response.destroy();
    const location = status >= 300 && status < 400 ? response.headers.location : undefined;
    if (!location) {
      const answer = `the server answered ${status} ${http.STATUS_CODES[status] ?? ''}`.trim();
      throw new DownloadError(url, answer, failure, status >= 500 || status === 429);
    }
    const next = parseUrl(location, url);
    if (url.protocol === 'https:' && next.protocol === 'http:' && !options.allowDowngrade) {
      throw new DownloadError(url, 'it redirects to plain http. Set checksum to allow that', 'unreachable');
    }
    if (next.origin === url.origin && !next.username) [next.username, next.password] = [url.username, url.password];
    url = next;
  }
  throw new DownloadError(start, `it redirects more than ${MAX_REDIRECTS} times`, 'refused');
}

/** Starts `work` again after a failure that may pass. */
export function withRetries<T>(
  work: () => Promise<T>,
  { signal, log }: Watch,
  isFinal: (error: DownloadError) => boolean = () => false,
): Promise<T> {
  const when = (error: unknown, attempt: number): boolean => {
    if (!(error instanceof DownloadError && error.transient) || isFinal(error) || attempt === ATTEMPTS) return false;
    log(`${error.message} Trying again.`);
    return true;
  };
  return retry(work, { when, signal, firstMs: 750 });
}

function isAsAsked({ statusCode, headers }: IncomingMessage, { range }: DownloadOptions): boolean {
  if (!range) return statusCode === 200;
  return statusCode === 206 && headers['content-range'] === `bytes ${range.start}-${range.end - 1}/${range.length}`;
}

function failureOf({ statusCode = 0, socket }: IncomingMessage, url: URL): Failure {
  if (statusCode < 300) return 'content';
  if (!getProxyForUrl(displayUrl(url))) return 'refused';
  // A proxy's refusal of a tunnel is handed on as if it were the server's answer, but without TLS.
  const isFromProxy = url.protocol === 'https:' ? !('encrypted' in socket) : PROXY_FAILURES.has(statusCode);
  return isFromProxy ? 'unreachable' : 'refused';
}

function get(url: URL, options: DownloadOptions): Promise<IncomingMessage> {
  const part = options.range && { range: `bytes=${options.range.start}-${options.range.end - 1}` };
  const headers = { 'user-agent': 'terraform-provider-steady', 'accept-encoding': 'identity', ...part };
  const client = url.protocol === 'https:' ? https : http;
  const request = client.get(url, { headers, agent: agentFor(url, options.signal), signal: options.signal });
  const response = new Promise<IncomingMessage>((resolve, reject) => {
    request.on('response', resolve).on('error', reject);
  });
  return bounded(response, url, 'unreachable', options).catch((error: unknown) => {
    request.destroy();
    throw error;
  });
}

function agentFor(url: URL, signal: AbortSignal): http.Agent | false {
  const proxy = getProxyForUrl(displayUrl(url));
  if (!proxy) return false;
  if (!/^https?:/.test(proxy) || !URL.canParse(proxy)) {
    throw new DownloadError(url, 'the proxy variable that applies to it is not an http or https URL', 'unreachable');
  }
  return url.protocol === 'https:' ? new HttpsProxyAgent(proxy, { signal }) : new HttpProxyAgent(proxy, { signal });
}

async function* bodyOf(response: IncomingMessage, url: URL, options: DownloadOptions): AsyncGenerator<Buffer> {
  const chunks: AsyncIterator<Buffer> = response[Symbol.asyncIterator]();
  try {
    for (;;) {
      const next = await bounded(chunks.next(), url, 'content', options);
      if (next.done) return;
      yield next.value;
    }
  } finally {
    response.destroy();
  }
}

/** Waits for the server, but not for ever, and words its failures. */
async function bounded<T>(
  step: Promise<T>,
  url: URL,
  failure: Failure,
  { signal, stallMs = STALL_MS }: DownloadOptions,
): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const stall = new Promise<never>((_, reject) => {
    timer = setTimeout(
      () => reject(new DownloadError(url, `nothing arrived for ${stallMs / 1000} s`, failure, true)),
      stallMs,
    );
  });
  try {
    return await Promise.race([step, stall]);
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof DownloadError) throw error;
    const { code = '', message } = error as NodeJS.ErrnoException;
    const hint = /CERT|SIGNATURE/.test(code) ? '. To trust a private CA, name its file in NODE_EXTRA_CA_CERTS' : '';
    const reason = code === 'ECONNRESET' ? 'the connection broke' : message || code;
    throw new DownloadError(url, `${reason}${hint}`, failure, TRANSIENT_CODES.has(code));
  } finally {
    clearTimeout(timer);
  }
}
