// gRPC on HTTP/2. The one client is the CLI, which neither compresses nor sets deadlines.
import type { Duplex } from 'node:stream';
import { describeError } from './errors.ts';
import { type Response, serveHttp2 } from './http2/connection.ts';
import { encodeHeaders } from './http2/hpack.ts';
import { log } from './log.ts';

/** Resolves to the reply. A streaming method sends earlier messages itself, and may have no last one. */
export type Method = (request: Uint8Array, send: (message: Uint8Array) => void) => Promise<Uint8Array | undefined>;
export type LookUp = (path: string) => Method | undefined | Promise<Method | undefined>;

/** Left unanswered. While they are open the CLI never drops the connection as idle, so a drop means that it has gone. */
const HELD_STREAMS = ['/plugin.GRPCStdio/StreamStdio', '/plugin.GRPCBroker/StartStream'];

const STATUS = { ok: '0', unimplemented: '12', internal: '13' } as const;
const HEADERS = encodeHeaders({ ':status': '200', 'content-type': 'application/grpc' });
const SUCCESS = encodeHeaders({ 'grpc-status': STATUS.ok });
/** A flag for compression, then the message's length. */
const PREFIX_BYTES = 5;
/** Escaped, it still fits one frame. */
const LONGEST_REASON_BYTES = 4096;

function unframe(body: Buffer): Buffer {
  if (body.length < PREFIX_BYTES || body[0] !== 0 || body.readUInt32BE(1) !== body.length - PREFIX_BYTES) {
    throw new Error('The request is not one uncompressed gRPC message.');
  }
  return body.subarray(PREFIX_BYTES);
}

export function frame(message: Uint8Array): Buffer {
  const bytes = Buffer.allocUnsafe(PREFIX_BYTES + message.length);
  bytes[0] = 0;
  bytes.writeUInt32BE(message.length, 1);
  bytes.set(message, PREFIX_BYTES);
  return bytes;
}

function failure(status: string, reason: string): Buffer {
  const text = Buffer.from(reason).toString('utf8', 0, LONGEST_REASON_BYTES);
  return encodeHeaders({ 'grpc-status': status, 'grpc-message': encodeURIComponent(text) });
}

/** Never rejects. */
async function answer(path: string, body: Buffer, response: Response, lookUp: LookUp): Promise<void> {
  let hasBegun = false;
  const send = (message: Uint8Array | undefined): void => {
    if (!hasBegun) response.headers(HEADERS);
    hasBegun = true;
    if (message) response.data(frame(message));
  };
  const refuse = (trailers: Buffer): void => response.end(hasBegun ? trailers : Buffer.concat([HEADERS, trailers]));
  try {
    const method = await lookUp(path);
    if (!method) return refuse(failure(STATUS.unimplemented, `${path} is not a method of this provider.`));
    send(await method(unframe(body), send));
    response.end(SUCCESS);
  } catch (error) {
    refuse(failure(STATUS.internal, describeError(error)));
  }
}

/** `onCall` gets a promise for each call, which resolves once that is answered. */
export function serveGrpc(socket: Duplex, lookUp: LookUp, onCall?: (call: Promise<void>) => void): void {
  socket.on('error', (error) => log.debug('The connection to the CLI broke', { error }));
  serveHttp2(socket, (path, body, response) => {
    if (HELD_STREAMS.includes(path)) return;
    const call = answer(path, body, response, lookUp);
    onCall?.(call);
  });
}
